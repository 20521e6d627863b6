"""What goes into parsing a table's SQL and what comes out, as plain data that a memo can keep."""

from typing import Literal, Self

from msgspec import Struct

from lakehouse.tables.table import Table

Role = Literal["table", "aliased table", "qualifier"]  # the last is a column's, as in silver.t.id


class DeclaredSql(Struct, frozen=True):
    """A table's SQL, with all of its declaration that the parser may look at."""

    name: str
    text: str
    inputs: list[str]  # its own name among them, if it reads its previous partition
    as_known: list[str] = []
    params: list[str] = []
    reads_source: bool = False
    reads_previous: bool = False
    has_partitions: bool = False

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(
            table.name,
            str(table.sql),
            [read.name for read in table.arguments],
            [read.name for read in table.reads if read.window == "as_known"],
            [str(name) for name in table.params],
            bool(table.source),
            bool(table.previous),
            bool(table.grain),
        )


class Copies(Struct, frozen=True):
    """The output columns of a query on a source that need not go through DuckDB, by name."""

    plain: dict[str, str]  # the source's column that each one is
    numbered: dict[str, list[str]]  # a row's place among those of its delivery with these columns


class Syntax(Struct, frozen=True):
    """All that the engine needs from a query's syntax tree. `Query` explains most of it."""

    code: str
    analysed: str  # one statement, which carries each row's origin if it reads a source
    runnable: str  # that, with a repeated hour kept apart
    params: list[str]  # those that it uses
    reads_partitions: bool
    keeps_hours_apart: bool
    keeps_together: tuple[str, ...] | None
    may_repeat_rows: bool
    may_read_origin: bool
    copies: Copies | None
    spans_lines: bool  # it has a window over several of a source's rows
    unnests: Literal["no", "if a list", "yes"]  # `unnest` also spreads a struct into columns


class Mention(Struct, frozen=True):
    """A table's name, and where it stands in some SQL."""

    name: str
    start: int
    end: int
    role: Role


class Outline(Struct, frozen=True):
    """A SELECT without what follows its last word, and each table that it names, in order."""

    statement: str
    mentions: list[Mention]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(m.name for m in self.mentions if m.role != "qualifier"))
