"""Random queries and random histories, and the comparison of a lake with plain DuckDB."""
