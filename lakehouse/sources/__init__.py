"""Deliveries as people send them: fetching them, reading them as text, and parsing their values.

It describes deliveries with the lake's records, and knows nothing of releases or contracts.
"""
