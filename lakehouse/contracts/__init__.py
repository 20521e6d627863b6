"""Checks: which ones a contract implies, and those that need only a partition's own rows.

It is handed frames and counts, and knows nothing of where they are kept.
"""
