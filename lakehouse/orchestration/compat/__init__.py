"""Every use of Dagster's non-public API. The cap on Dagster's version exists for this package.

Nothing outside it imports from `dagster._*`, or touches a private attribute of a Dagster object.
List each new name in `lakehouse_tests/orchestration/test_compat.py`, which fails if one moves.
"""
