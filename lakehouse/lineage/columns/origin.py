"""Where one column of a query comes from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sqlglot import exp

Role = Literal["filter", "join", "group", "window", "sort", "key"]


class Column(NamedTuple):
    table: str
    name: str

    def __str__(self) -> str:
        return f"{self.table}.{self.name}"


@dataclass(frozen=True)
class Origin:
    feeds: frozenset[Column] = frozenset()  # the value is worked out from these
    steers: frozenset[tuple[Column, Role]] = frozenset()  # these only decide which rows count
    unknown: bool = False  # there may be others
    # By input: the value as SQL on one of its rows, if it is that and nothing more.
    formulas: Mapping[str, exp.Expr] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, table: str, name: str) -> "Origin":
        formula = exp.column(name, quoted=True)
        return cls(frozenset([Column(table, name)]), formulas={table: formula})

    def steering(self, role: Role) -> "Origin":
        steers = self.steers | {(column, role) for column in self.feeds}
        return Origin(steers=steers, unknown=self.unknown)


UNKNOWN = Origin(unknown=True)


def merged(origins: Iterable[Origin]) -> Origin:
    origins = list(origins)
    return Origin(
        frozenset().union(*(origin.feeds for origin in origins)),
        frozenset().union(*(origin.steers for origin in origins)),
        any(origin.unknown for origin in origins),
    )


def either(origins: Iterable[Origin]) -> Origin:
    """A value that is, in any one row, just one of these."""
    origins = list(origins)
    found, formulas = merged(origins), {t: f for o in origins for t, f in o.formulas.items()}
    return Origin(found.feeds, found.steers, found.unknown, formulas)


@dataclass(frozen=True)
class Relation:
    """A table, or a query's result. Names have no letter case."""

    columns: tuple[tuple[str, Origin], ...] = ()
    rows: Origin = Origin()  # what steers all of its columns
    others: Callable[[str], Origin] | None = None  # if it has columns that are not listed

    def listed(self, name: str) -> Origin | None:
        return next((origin for own, origin in self.columns if own.lower() == name.lower()), None)

    def origin(self, name: str) -> Origin:
        """With all that steers the column."""
        own = self.listed(name) or (self.others(name) if self.others else UNKNOWN)
        found = merged([own, self.rows])
        return Origin(found.feeds, found.steers, found.unknown, own.formulas)


def opaque(rows: Origin = UNKNOWN) -> Relation:
    return Relation(rows=rows, others=lambda _: UNKNOWN)


def stored(table: str, names: Iterable[str] | None) -> Relation:
    """A table. If its columns are not known, it has whichever a query asks of it."""
    if names is None:
        return Relation(others=lambda name: Origin.of(table, name.lower()))
    return Relation(tuple((name, Origin.of(table, name)) for name in names))
