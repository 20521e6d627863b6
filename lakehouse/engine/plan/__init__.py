"""Works out which partitions are stale, and which of those a build takes on.

All of it is pure: compiled tables, a calendar and records go in, and steps come out. It reads no
file and no clock.
"""
