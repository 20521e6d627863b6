"""Messages about the tables whose names differ between the project and the lake."""

from collections.abc import Iterable, Mapping


def describe_renames(renames: Mapping[str, str]) -> list[str]:
    """Return a line on each table that the next build will rename."""
    return [f"{old} will be renamed to {new} by the next build." for old, new in renames.items()]


def describe_undeclared(names: Iterable[str]) -> list[str]:
    """Return a line on each published table that the project no longer has."""
    return [
        f"{name} is no longer in the project, but its old rows are still published. "
        f'Run `lakehouse drop {name}`, or give its successor renamed_from="{name}".'
        for name in names
    ]
