"""Records outcomes in the transaction, turns it into a manifest, and serves what was committed.

It decides nothing about rows. The commit itself is one call to the release log, made by `build`.
"""
