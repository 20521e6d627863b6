"""Lineage: where rows and columns came from, and who consumed them.

It reads declarations and the lake's records. It runs no user code and never writes to the lake.
"""
