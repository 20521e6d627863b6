"""Lineage across tables: each column with its origin, followed upstream or downstream."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from lakehouse.errors import UsageError, suggest
from lakehouse.lineage.columns.origin import Column, Origin

FEEDS = "feeds"


@dataclass(frozen=True)
class Edge:
    source: Column
    target: Column
    roles: tuple[str, ...]  # FEEDS alone, or how it steers


@dataclass(frozen=True)
class Dependencies:
    """All that a column depends on, or all that depends on it."""

    column: str
    direction: str
    feeds: list[str]  # by value, all the way
    filters: list[str]  # only through a filter, join, group, window or key
    unknown: list[str]  # whose own origin is not fully known, so that more may belong above
    edges: list[Edge]


@dataclass(frozen=True)
class Graph:
    columns: Mapping[Column, Origin]
    reads: Mapping[str, tuple[str, ...]]  # by table

    def find(self, name: str) -> Column | str:
        """The column or the table of that name."""
        known: dict[str, Column | str] = {
            str(c).lower(): c for c in (*self.columns, *self._downstream)
        }
        known |= {table: table for own, reads in self.reads.items() for table in (own, *reads)}
        if name.lower() not in known:
            near = [other for other in known if other.startswith(f"{name.rpartition('.')[0]}.")]
            raise UsageError(f"There is no table or column {name}. {suggest(name, near or known)}")
        return known[name.lower()]

    def edges(self, column: Column, *, downstream: bool = False) -> list[Edge]:
        if downstream:
            return self._downstream.get(column, [])
        origin, roles = self.columns.get(column, Origin()), defaultdict(list)
        for source, role in sorted(origin.steers):
            roles[source].append(role)
        return [
            *(Edge(source, column, (FEEDS,)) for source in sorted(origin.feeds)),
            *(Edge(s, column, tuple(own)) for s, own in roles.items() if s not in origin.feeds),
        ]

    def reach(self, column: Column, *, downstream: bool) -> Dependencies:
        edges = list(self._walk(column, downstream, feeding=False))
        ends = {_far_end(edge, downstream) for edge in edges}
        feeds = {_far_end(e, downstream) for e in self._walk(column, downstream, feeding=True)}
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
        if downstream:
            return [name for name, reads in self.reads.items() if table in reads]
        return list(self.reads.get(table, ()))

    def _walk(self, start: Column, downstream: bool, *, feeding: bool) -> Iterator[Edge]:
        waiting, seen = [start], {start}
        for column in waiting:
            for edge in self.edges(column, downstream=downstream):
                if not feeding or edge.roles == (FEEDS,):
                    yield edge
                    if (end := _far_end(edge, downstream)) not in seen:
                        seen.add(end)
                        waiting.append(end)

    @cached_property
    def _downstream(self) -> dict[Column, list[Edge]]:
        found = defaultdict(list)
        for edge in (edge for column in self.columns for edge in self.edges(column)):
            found[edge.source].append(edge)
        return dict(found)


def _far_end(edge: Edge, downstream: bool) -> Column:
    return edge.target if downstream else edge.source
