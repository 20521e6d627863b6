"""Where rows and columns came from, and who consumed them.

It reads declarations and the lake's records. It runs no user's code, and writes nothing there.
"""
