"""The lake: immutable files, the release log above them, and the Delta tables and views below it.

It knows what a release holds, and nothing of how one is worked out. From the top: `serving` and
`gc`, `metadata`, `data`, `io`, and `records`, which is the stored format.
"""
