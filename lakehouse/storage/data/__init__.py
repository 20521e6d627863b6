"""Rows in Parquet files, and their column types. It knows nothing of releases."""
