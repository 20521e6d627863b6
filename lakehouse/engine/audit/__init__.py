"""Checks partitions against other partitions and tables, and checks tables as a whole.

A check runs if the table has its term (see `contracts.catalog`). This package only gives verdicts:
it writes no file, and changes no record.
"""
