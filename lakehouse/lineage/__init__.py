"""Lineage: where rows and columns came from, and who consumed them.

It reads declarations and the lake's records. It runs no user code, and writes to the lake only to
keep track of the OpenLineage events that it has yet to send.
"""
