"""Column lineage: which columns feed or filter each column.

It is derived from SQL and declarations alone. No user's query is run, and no lake is read.
"""
