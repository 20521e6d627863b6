"""A source's rows as DuckDB reads them from files or databases outside the lake."""

from msgspec import Struct


class Extract(Struct, frozen=True, kw_only=True):
    """What DuckDB is to read whenever it may have changed. Each value is delivered as its text.

    DuckDB casts any of its types to text and back exactly, so a table can have the very values
    that a query of the original would.
    """

    relation: str  # what follows FROM. `getvariable('now')` is the time of the build
    values: dict[str, str] = {}  # each delivered column's expression
    types: dict[str, str] = {}  # of the relation's columns, as they must still be
    setup: tuple[str, ...] = ()  # statements to run first
    files: tuple[str, ...] = ()  # globs for all that it reads. With none, it is read each time
    by_file: bool = False  # each file's rows are a delivery
    daily: bool = False  # it also changes with the date
    accumulates: bool = False  # each reading is a new delivery, and replaces none
    once: bool = False  # its first reading stands for good
    stamp: str = ""  # of its files, if the project's SQL was written from their rows
