"""Judging rows: whether they fit their types, their Pandera schema and their contract.

It is handed frames and counts, and knows nothing of where they are kept.
"""
