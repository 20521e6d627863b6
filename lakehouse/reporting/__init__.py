"""What people and programs are shown of a lake: status, diffs, profiles, exports and the report.

It only reads. `cli` prints what it returns, so its values' fields are the keys of `--json`.
"""
