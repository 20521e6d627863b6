"""The Dagster layer, which turns tables into assets, runs into builds, and releases into events.

It translates, and the engine decides. No other package imports Dagster, and `recorder` does so
only when there is a run to record.
"""
