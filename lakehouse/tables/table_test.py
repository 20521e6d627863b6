"""A check in SQL on the whole of a table, as dbt's tests are."""

from msgspec import Struct


class TableTest(Struct, frozen=True):
    """A query for the rows at fault, and how many of them are too many."""

    name: str
    sql: str
    reads: tuple[str, ...] = ()  # other tables, which are built first
    measure: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str | None = "!= 0"  # None if it only warns
