"""Releases: the log that commits them, and the pages of records that they share.

It stores and reads records. What goes in them is the engine's business.
"""
