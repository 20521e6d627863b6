"""Deliveries as people send them: finding them, reading them as text, and typing their values.

It knows nothing of the lake or of contracts.
"""
