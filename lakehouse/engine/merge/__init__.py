"""Keeps each key's latest row, for the tables that read a source.

A table's ledger holds every delivered row, typed and checked. This package adds deliveries to it,
and decides which rows count in each partition. It writes no partition.
"""
