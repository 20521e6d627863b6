"""Column lineage: which columns feed or filter each column, derived from SQL without running it."""
