"""Dagster as the face of the engine. It translates and decides nothing.

No other package imports Dagster, and importing this one, or its `home` module, does not either.
"""
