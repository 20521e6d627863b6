"""Every private Dagster name that we use. The cap on Dagster's version exists for this package.

Nothing outside it imports from `dagster._*`, or touches a private attribute of a Dagster object.
"""
