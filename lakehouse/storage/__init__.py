"""The lake: immutable files, the release log above them, and the Delta tables and views that
follow the log. It knows what a release holds, and nothing of how one is worked out.
"""
