"""Derives each input's window from a table's SQL: the partitions that can affect one of its own.

It works on DuckDB's bound plan, where names, stars and macros are resolved and types are known.
The limits on one partition's rows are pushed down that plan, as a database pushes down a filter.
A limit is dropped wherever that cannot be proved safe, and an input with none left is read whole.
"""
