"""The lake's records while a release is being put together, and changes to them as data.

It holds records in memory. It writes no file and commits nothing.
"""
