"""What readers see of a release: Delta tables, DuckDB views, the `meta` tables and queries.

All of it is derived from the release log, so it can be deleted and written again.
"""
