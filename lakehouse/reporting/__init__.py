"""Views of a lake for people and programs: status, diffs, profiles, exports and the report.

It builds and publishes nothing. `cli` prints what it returns, so the fields of its values are the
keys of `--json`.
"""
