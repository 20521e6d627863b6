"""Turns declarations into compiled tables: queries bound, columns typed, and code hashed.

A declaration that cannot work is refused here. It runs queries on no rows, and never opens a lake.
"""
