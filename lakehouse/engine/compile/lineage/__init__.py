"""Derives where each column of one table comes from, by walking its SQL's syntax tree.

It needs sqlglot, which is slow to import. `lakehouse.lineage` joins the tables into a graph.
"""
