"""A project: a graph of tables on one calendar."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, timedelta
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from lakehouse.errors import DeclarationError, NotFoundError, UsageError, combine, suggest
from lakehouse.tables.durations import parse_day, parse_duration, parse_zone
from lakehouse.tables.faults import caller, collected, fault_of, parts_of
from lakehouse.tables.inputs import Input
from lakehouse.tables.schedule import DeliverySchedule
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.view import View

_DECLARED = (Table, Source, View)


@dataclass(frozen=True, init=False, eq=False)
class Project:
    """Tables and the calendar that they share.

    Args:
        tables: The project's sources, tables and views. What their `inputs` list comes along.
        start: The first day.
        end: The last day. Without one, the calendar includes today.
        timezone: The zone of its days, and of times that come with no offset.
        name: Recorded in the lake, which then refuses a project of another name.
        keep_releases: How long a release stays readable once the next has replaced it, such as
            "30d". By default, for ever. `lakehouse maintain` applies it.
        keep_environments: How long an environment lasts after it was last built. None is for ever.
        key_prefix: Put before each of its names in Dagster, so that several projects can share a
            code location. With "shop", `gold.revenue` is the asset `shop/gold/revenue`.
    """

    tables: Mapping[str, Table | Source]  # each after its inputs
    views: Mapping[str, View]
    start: date
    end: date | None
    zone: ZoneInfo
    name: str | None
    keep_releases: timedelta | None
    keep_environments: timedelta | None
    key_prefix: str  # "" if it has none
    module: str  # in which it was made, or the name of the main file in `recorded`
    recorded: Mapping[str, bytes]  # what a loader made it from, if it was not made in Python
    folder: Path | None  # that those files are in

    def __init__(
        self,
        tables: Sequence[Table | Source | View],
        *,
        start: date | str,
        end: date | str | None = None,
        timezone: str = "UTC",
        name: str | None = None,
        keep_releases: str | timedelta | None = None,
        key_prefix: str | None = None,
        keep_environments: str | timedelta | None = "14d",
    ) -> None:
        try:
            found, views = _collect(tables)
            faults = _faults(found, views)
            collected().faults += faults.values()
            vars(self).update(
                views={n: view for n, view in views.items() if n not in faults},
                tables=_in_build_order(_without(found, faults)),
                start=parse_day(start, "Project", "start"),
                end=None if end is None else parse_day(end, "Project", "end"),
                zone=parse_zone(timezone, "Project"),
                keep_releases=_parse_retention(keep_releases),
                keep_environments=_parse_retention(keep_environments),
                key_prefix=_parse_prefix(key_prefix),
                name=name,
                module=sys._getframe(1).f_globals.get("__name__", ""),
                recorded={},
                folder=None,
            )
        except DeclarationError as error:
            error.at(caller())
            raise
        for source in self.sources.values():
            if source.keep is not None and keep_releases is None:
                problem = "old releases would keep its deliveries. Give the project keep_releases."
                faults[source.name] = DeclarationError(source.name, problem).at(source.declared_at)
        if faults:
            unchecked = [each for each in found if each not in self.tables and each not in faults]
            collected().sound_part, collected().unchecked = self, unchecked
            raise combine(faults.values(), unchecked)

    def loaded_from(self, main: str, files: Mapping[str, bytes], folder: Path | None) -> "Project":
        """Return a copy that has the files which a loader made it from."""
        other = copy(self)
        vars(other).update(module=main, recorded=dict(sorted(files.items())), folder=folder)
        return other

    def with_table(self, table: Table | Source) -> "Project":
        """Return a copy in which a table, and all that it reads, replace their namesakes."""
        tables, views = _collect([table])
        return self.replacing(tables, views)

    def replacing(
        self, tables: Mapping[str, Table | Source], views: Mapping[str, View] | None = None
    ) -> "Project":
        """Return a copy with other tables and views under some names."""
        tables = {**self.tables, **tables}
        views = {**self.views, **(views or {})}
        if faults := _faults(tables, views):
            raise combine(faults.values())
        other = copy(self)
        vars(other).update(views=views, tables=_in_build_order(tables))
        return other

    @property
    def sources(self) -> dict[str, Source]:
        """The tables that take deliveries."""
        return {name: table for name, table in self.tables.items() if isinstance(table, Source)}

    @property
    def models(self) -> dict[str, Table]:
        """The tables that a query makes, in build order."""
        return {name: table for name, table in self.tables.items() if isinstance(table, Table)}

    def parents(self, name: str) -> list[str]:
        return [read.name for read in self.tables[name].reads]

    def children(self, name: str) -> list[str]:
        return [other for other in self.tables if name in self.parents(other)]

    def select(self, patterns: Iterable[str]) -> tuple[str, ...]:
        """Return the tables that match names or globs, in build order. No patterns select all.

        A name may lack its layer, and `tag:word` goes by tags. `+name` adds what is upstream, and
        `name+` what is downstream.
        """
        chosen: set[str] = set()
        parts = [part for given in patterns for part in re.split(r"\s*,\s*|\s+", given.strip())]
        for pattern in parts:
            name = pattern.strip("+").replace("/", ".")
            matches = self._matching(name)
            if not matches and name in self.views:
                fix = "Select the tables that read it."
                raise UsageError(f"{name} is a view, which is never built. {fix}", value=name)
            if not matches:
                raise NotFoundError("table", name, self.tables)
            chosen |= matches
            if pattern.startswith("+"):
                chosen |= self.upstream(matches)
            if pattern.endswith("+"):
                chosen |= self.downstream(matches)
        return tuple(name for name in self.tables if name in chosen or not chosen)

    def _matching(self, pattern: str) -> set[str]:
        if pattern.startswith("tag:"):
            tag = pattern.removeprefix("tag:")
            tags = {each for table in self.tables.values() for each in table.tags}
            if tag not in tags:
                raise NotFoundError("tag", tag, tags)
            return {name for name, table in self.tables.items() if tag in table.tags}
        found = {name for name in self.tables if fnmatchcase(name, pattern)}
        return found or {n for n, t in self.tables.items() if fnmatchcase(t.nickname, pattern)}

    def contracted(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return those of some tables that have a contract of their own: all but indicators."""
        return tuple(name for name in names if not self.tables[name].thresholds)

    def upstream(self, names: Iterable[str]) -> set[str]:
        """Return these tables and all that they read or refer to, at any distance."""
        found = set(names)
        for name in reversed(list(self.tables)):
            if name in found:
                found.update(needs(self.tables[name]))
        return found

    def source(self, name: str) -> Source:
        """Return a source, with or without `bronze.` in its name. Raises NotFoundError."""
        if not (found := self.sources.get(name) or self.sources.get(f"bronze.{name}")):
            raise NotFoundError("source", name, self.sources)
        return found

    def with_whole_transactions(self, names: Collection[str]) -> set[str]:
        """Return the sources and readers of each database's log that any of these tables reads."""
        logs: dict[str, set[str]] = {}
        for name, source in self.sources.items():
            if source.changes:
                logs.setdefault(source.changes.url_env, set()).update([name, *self.children(name)])
        return set().union(*(tables for tables in logs.values() if not tables.isdisjoint(names)))

    def sources_of(self, name: str) -> list[Source]:
        """Return the sources whose rows reach a table."""
        return [t for t in map(self.tables.get, self.ancestry(name)) if isinstance(t, Source)]

    def ancestry(self, name: str) -> list[str]:
        """Return a table and all those whose rows reach it."""
        found = [name]
        for each in found:
            found += [parent for parent in self.parents(each) if parent not in found]
        return found

    def schedule(self, name: str) -> DeliverySchedule:
        """Return when deliveries are due from the sources behind a table."""
        sources = self.sources_of(name)
        regular = [source for source in sources if source.cadence is not None]
        working = regular or [source for source in sources if source.days_off]
        return DeliverySchedule(
            max((parse_duration(s.cadence or "", s.name) for s in regular), default=None),
            tuple(frozenset(map(str, source.days_off)) for source in working),
            self.zone,
        )

    def downstream(self, names: Iterable[str]) -> set[str]:
        """Return these tables and all that read them, at any distance."""
        found = set(names)
        for name in self.tables:
            if found.intersection(self.parents(name)):
                found.add(name)
        return found


def needs(table: Table | Source) -> list[str]:
    """Return the tables to build before this one. It may refer to its own key."""
    dimensions = (name for name in table.contract.dimensions.values() if name != table.name)
    tested = (name for test in table.tests for name in test.reads)
    return [*(read.name for read in table.reads), *dimensions, *tested]


def _parse_retention(given: str | timedelta | None) -> timedelta | None:
    return None if given is None else parse_duration(given, "Project")


def _parse_prefix(given: object) -> str:
    if given is None or (isinstance(given, str) and re.fullmatch(r"\w+", given, re.ASCII)):
        return given or ""
    problem = (
        f"key_prefix={given!r} is not valid. Use letters, digits and underscores, like 'shop'."
    )
    raise DeclarationError("Project", problem, value=given)


def _collect(
    tables: Sequence[Table | Source | View],
) -> tuple[dict[str, Table | Source], dict[str, View]]:
    """Return the tables and the views by name, with all that they read or refer to."""
    if not isinstance(tables, list | tuple) or not tables:
        raise DeclarationError("Project", "give its tables as a list.")
    found: dict[str, Any] = {}
    waiting: list[Any] = list(tables)
    for table in waiting:
        if not isinstance(table, _DECLARED) and not fault_of(table):
            raise DeclarationError("Project", f"{table!r} is not a Table, a Source or a View.")
        if not isinstance(found.get(name := str(table.name)), _DECLARED):
            found[name] = table
            waiting += _brought_along(table)
        elif found[name] is not table and not fault_of(table) and not fault_of(found[name]):
            problem = (
                f"two tables have this name. Rename it, or the one at {found[name].declared_at}."
            )
            raise DeclarationError(name, problem).at(table.declared_at)
    views = {name: each for name, each in found.items() if isinstance(each, View)}
    return {name: each for name, each in found.items() if name not in views}, views


def _brought_along(table: Table | Source | View) -> list[object]:
    """Return the tables that one reads or refers to, except those that it only names."""
    if isinstance(table, View):
        return []
    if fault_of(table):  # its arguments may be anything
        parts = (part.table if isinstance(part, Input) else part for part in parts_of(table))
        return [part for part in parts if isinstance(part, _DECLARED)]
    named = [*(read.table for read in table.reads), *table.contract.references.values()]
    return [other for other in named if not isinstance(other, str)]


def _faults(
    tables: Mapping[str, Table | Source], views: Mapping[str, View]
) -> dict[str, DeclarationError]:
    """Return the error of each table that kept one, needs a missing one, or claims a used name."""
    faults = {name: fault for name, view in views.items() if (fault := fault_of(view))}
    known = {*tables, *views}
    owners = {name: name for name in known}
    for name, table in tables.items():
        if fault := fault_of(table):
            faults[name] = fault
        elif parent := next((each for each in needs(table) if each not in known), None):
            problem = f"its input {parent} is not in the project. Add it, or fix the name."
            fault = DeclarationError(name, f"{problem} {suggest(parent, tables)}", value=parent)
            faults[name] = fault.at(table.declared_at)
        elif (old := table.renamed_from) and (other := owners.setdefault(old, name)) != name:
            how = "is still in the project" if other == old else f"is renamed to {other} too"
            fault = DeclarationError(name, f"{old} {how}. Remove renamed_from=.", value=old)
            faults[name] = fault.at(table.declared_at)
    return faults


def _without(
    tables: Mapping[str, Table | Source], faulty: Collection[str]
) -> Mapping[str, Table | Source]:
    """Return the tables that are not faulty, and need none that is."""
    while faulty:
        tables = {name: table for name, table in tables.items() if name not in faulty}
        faulty = [name for name in tables if not set(faulty).isdisjoint(needs(tables[name]))]
    return tables


def _in_build_order(tables: Mapping[str, Table | Source]) -> dict[str, Table | Source]:
    graph = TopologicalSorter({name: needs(table) for name, table in tables.items()})
    try:
        return {name: tables[name] for name in graph.static_order() if name in tables}
    except CycleError as error:
        path = error.args[1]
        problem = f"it feeds itself: {' -> '.join(path)}. Remove one of these inputs."
        raise DeclarationError(path[0], problem).at(tables[path[0]].declared_at) from None
