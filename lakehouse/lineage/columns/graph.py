"""Lineage across tables: each column with its origin, followed upstream or downstream."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from lakehouse.engine.compile.lineage.origin import Column, Origin
from lakehouse.errors import NotFoundError

FEEDS = "feeds"


@dataclass(frozen=True)
class Edge:
    """A direct dependency of one column on another."""

    source: Column
    target: Column
    roles: tuple[str, ...]  # FEEDS alone, or how it steers

    def end(self, downstream: bool) -> Column:
        """Return the column that this edge leads to, when followed in a direction."""
        return self.target if downstream else self.source


@dataclass(frozen=True)
class Dependencies:
    """Everything that a column depends on, or everything that depends on it."""

    column: str
    direction: str
    feeds: list[str]  # by value, all the way
    filters: list[str]  # only through a filter, join, group, window or key
    unknown: list[str]  # whose own origin is not fully known, so that more may belong above
    edges: list[Edge]


@dataclass(frozen=True)
class Graph:
    """The origin of every column, and the inputs of every table."""

    columns: Mapping[Column, Origin]
    reads: Mapping[str, tuple[str, ...]]  # by table

    def find(self, name: str) -> Column | str:
        """Return the column, or the name of the table, that a user wrote in any letter case."""
        columns = (*self.columns, *self._downstream)
        known: dict[str, Column | str] = {str(column).lower(): column for column in columns}
        known |= {table: table for own, reads in self.reads.items() for table in (own, *reads)}
        if name.lower() not in known:
            near = [other for other in known if other.startswith(f"{name.rpartition('.')[0]}.")]
            raise NotFoundError("table or column", name, near or known)
        return known[name.lower()]

    def edges(self, column: Column, *, downstream: bool = False) -> list[Edge]:
        """Return the edges into a column, or with `downstream` those out of it."""
        if downstream:
            return self._downstream.get(column, [])
        origin = self.columns.get(column, Origin())
        roles = defaultdict(list)
        for source, role in sorted(origin.steers):
            roles[source].append(role)
        feeding = [Edge(source, column, (FEEDS,)) for source in sorted(origin.feeds)]
        only_steering = (source for source in roles if source not in origin.feeds)
        return feeding + [Edge(source, column, tuple(roles[source])) for source in only_steering]

    def reach(self, column: Column, *, downstream: bool) -> Dependencies:
        """Return a column's dependencies through any number of tables, in one direction."""
        edges = list(self._follow(column, downstream, feeding=False))
        ends = {edge.end(downstream) for edge in edges}
        feeds = {e.end(downstream) for e in self._follow(column, downstream, feeding=True)}
        doubtful = {column, *ends}
        if downstream:  # it may be among the unknown origins of any table that reads these
            tables = {each.table for each in doubtful}
            doubtful = {c for c in self.columns if not tables.isdisjoint(self.reads[c.table])}
        return Dependencies(
            str(column),
            "downstream" if downstream else "upstream",
            sorted(map(str, feeds)),
            sorted(map(str, ends - feeds)),
            sorted(str(c) for c in doubtful if self.columns.get(c, Origin()).unknown),
            edges,
        )

    def neighbours(self, table: str, *, downstream: bool) -> list[str]:
        """Return the tables that a table reads, or with `downstream` those that read it."""
        if downstream:
            return [name for name, reads in self.reads.items() if table in reads]
        return list(self.reads.get(table, ()))

    def _follow(self, start: Column, downstream: bool, *, feeding: bool) -> Iterator[Edge]:
        """Yield the edges reachable from a column. With `feeding`, follow only FEEDS edges."""
        waiting, seen = [start], {start}
        for column in waiting:
            for edge in self.edges(column, downstream=downstream):
                if not feeding or edge.roles == (FEEDS,):
                    yield edge
                    if (end := edge.end(downstream)) not in seen:
                        seen.add(end)
                        waiting.append(end)

    @cached_property
    def _downstream(self) -> dict[Column, list[Edge]]:
        found = defaultdict(list)
        for edge in (edge for column in self.columns for edge in self.edges(column)):
            found[edge.source].append(edge)
        return dict(found)
