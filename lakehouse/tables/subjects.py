"""Whose rows a source holds, so that a person can be found and erased."""

from dataclasses import dataclass

from lakehouse.tables.inputs import Named


@dataclass(frozen=True)
class Link:
    """A source's column that identifies a person only through another table, as an order does.

    Args:
        column: The source's own column, such as an order's number.
        table: The source that says whose each is, or a table that copies that column from it.
        key: Its name in that table. By default, the same.
    """

    column: str
    table: Named | str
    key: str | None = None


def column_of(subject: str | Link) -> str:
    """Return the source's own column that a subject goes by."""
    return subject.column if isinstance(subject, Link) else subject
