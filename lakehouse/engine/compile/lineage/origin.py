"""The values that column lineage is made of: columns, their origins, and relations."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from sqlglot import exp

Role = Literal["filter", "join", "group", "window", "sort", "key"]


class Column(NamedTuple):
    """A column of a named table."""

    table: str
    name: str

    def __str__(self) -> str:
        return f"{self.table}.{self.name}"


@dataclass(frozen=True)
class Origin:
    """The input columns that one value depends on."""

    feeds: frozenset[Column] = frozenset()  # the value is worked out from these
    steers: frozenset[tuple[Column, Role]] = frozenset()  # these only decide which rows count
    unknown: bool = False  # there may be others
    # By input: the value as SQL on one of its rows, if it is that and nothing more.
    formulas: Mapping[str, exp.Expr] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, table: str, name: str) -> "Origin":
        """Return the origin of a stored column, which is the column itself."""
        formula = exp.column(name, quoted=True)
        return cls(frozenset([Column(table, name)]), formulas={table: formula})

    def steering(self, role: Role) -> "Origin":
        """Return this origin with the columns that fed the value now only choosing rows."""
        steers = self.steers | {(column, role) for column in self.feeds}
        return Origin(steers=steers, unknown=self.unknown)


UNKNOWN = Origin(unknown=True)
Output = tuple[str, Origin]  # a column of a result, under its name


def merged(origins: Iterable[Origin]) -> Origin:
    """Return the origin of a value that is computed from all of these. It has no formulas."""
    origins = list(origins)
    return Origin(
        frozenset().union(*(origin.feeds for origin in origins)),
        frozenset().union(*(origin.steers for origin in origins)),
        any(origin.unknown for origin in origins),
    )


def either(origins: Iterable[Origin]) -> Origin:
    """Return the origin of a value that is just one of these in any row. Formulas are kept."""
    origins = list(origins)
    formulas = {table: sql for origin in origins for table, sql in origin.formulas.items()}
    return replace(merged(origins), formulas=formulas)


@dataclass(frozen=True)
class Relation:
    """A table or a query's result. Its column names are case-insensitive."""

    columns: tuple[Output, ...] = ()
    rows: Origin = Origin()  # what steers all of its columns
    others: Callable[[str], Origin] | None = None  # if it has columns that are not listed

    @classmethod
    def opaque(cls, columns: Iterable[Output] = (), rows: Origin = UNKNOWN) -> "Relation":
        """Return a relation that may have any other column, of unknown origin."""
        return cls(tuple(columns), rows, lambda _: UNKNOWN)

    def listed(self, name: str) -> Origin | None:
        """Return the origin of a listed column, or None if there is none of that name."""
        return next((origin for own, origin in self.columns if own.lower() == name.lower()), None)

    def origin(self, name: str) -> Origin:
        """Return a column's origin, including all that chooses the relation's rows."""
        own = self.listed(name) or (self.others(name) if self.others else UNKNOWN)
        return replace(merged([own, self.rows]), formulas=own.formulas)


def stored(table: str, names: Iterable[str] | None) -> Relation:
    """Return a stored table's relation. With no `names`, it has any column that is asked of it."""
    if names is None:
        return Relation(others=lambda name: Origin.of(table, name.lower()))
    return Relation(tuple((name, Origin.of(table, name)) for name in names))
