"""Reading a database's changes: a copy of each table, and then its log, with no gap and no repeat.

A copy is made at a known place in the log. Every other table of the database is read up to that
same place, so that one poll never has part of a transaction.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from lakehouse.errors import OutageError, UsageError, suggest
from lakehouse.hashing import hash_of
from lakehouse.installation import needs_extra
from lakehouse.settings import Settings
from lakehouse.sources.chunk import TRUNCATE
from lakehouse.sources.connectors.base import Connector, Poll, State
from lakehouse.sources.connectors.logs.follower import Follower
from lakehouse.sources.connectors.logs.positions import last_of, position_of, record_progress
from lakehouse.sources.connectors.logs.server import ALTERED, Definition, Server
from lakehouse.sources.connectors.logs.writer import LogWriter
from lakehouse.sources.formats.naming import Names
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery, LogPosition
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.logs import Changes
from lakehouse.tables.project import Project
from lakehouse.tables.source import Source

_PEEKED = 1_000  # changes


@dataclass(frozen=True)
class ChangeLog:
    """The log of one database, and the sources that read it with what the lake has of each."""

    states: Mapping[Source, State]
    lake: str  # its location, after which a new slot is named

    @property
    def tables(self) -> dict[Source, Changes]:
        return {source: source.changes for source in self.states if source.changes}

    @property
    def slot(self) -> str:
        lasts = filter(None, map(last_of, self.states.values()))
        used = (last.position.slot for last in lasts if last.position and last.position.slot)
        return next(used, None) or f"lakehouse_{hash_of(self.lake, self._variable)[:16]}"

    @property
    def _variable(self) -> str:
        return next(iter(self.tables.values())).url_env

    def open(self) -> AbstractContextManager[Server]:
        """Connect. Raises OutageError for whatever goes wrong with the server meanwhile."""
        name, url = next(iter(self.states)).name, os.getenv(self._variable, "")
        scheme, _, rest = url.partition("://")
        match scheme.partition("+")[0]:
            case "postgresql" | "postgres":
                with needs_extra("postgres", name):
                    from lakehouse.sources.connectors.logs import postgresql

                url = f"postgresql://{rest}"
                return postgresql.open_server(name, self._variable, url, self.slot)
            case "mysql" | "mariadb":
                with needs_extra("mysql", name):
                    from lakehouse.sources.connectors.logs import mysql

                return mysql.open_server(name, self._variable, url)
        problem = f"{name}: set {self._variable} to a postgresql://, mysql:// or mariadb:// URL."
        raise UsageError(problem, table=name)

    def poll(
        self,
        store: ObjectStore,
        calendar: Calendar,
        whole: Set[str] = frozenset(),
        *,
        is_trial: bool = False,
    ) -> dict[str, Poll]:
        """Poll all the sources, and copy those in `whole` again. A trial leaves nothing behind."""
        try:
            with self.open() as server:
                return _Reading(self, server, store, calendar).poll(whole, is_trial)
        except OutageError as error:
            problem = str(error).removeprefix(f"{error.table}: ")
            return {s.name: Poll(outages=[OutageError(s.name, problem)]) for s in self.states}

    def check(self, server: Server) -> dict[Source, Definition]:
        """Return each table's definition. Raises OutageError with all that the server lacks."""
        if problems := server.problems(list(self.tables.values())):
            raise OutageError(next(iter(self.states)).name, " ".join(problems))
        found = {source: server.define(table) for source, table in self.tables.items()}
        for source, definition in found.items():
            names = Names(source)
            own = names.named_by([*definition.columns, *(n for n in names.exact if n[0] == "_")])
            for name in sorted(names.required - own):
                problem = f"the log of {self.tables[source].table} has no column {name}."
                raise OutageError(source.name, f"{problem} {suggest(name, definition.columns)}")
        return found


def change_log(
    project: Project, source: Source, state_of: Callable[[str], TableState], settings: Settings
) -> ChangeLog:
    """Return the log that a source reads, with all the project's other sources that do."""
    names = sorted(project.with_whole_transactions([source.name]) & project.sources.keys())
    states = {project.sources[name]: state_of(name).deliveries.values() for name in names}
    return ChangeLog(states, str(settings.lake_path))


class _Reading:
    """One poll of a database."""

    def __init__(
        self, log: ChangeLog, server: Server, store: ObjectStore, calendar: Calendar
    ) -> None:
        self._log, self._server, self._store, self._notes = log, server, store, dict[Source, str]()
        definitions = log.check(server)
        self._known = {source: position_of(state, store) for source, state in log.states.items()}
        self._followers = {}
        for source, known in self._known.items():
            state = log.states[source]
            at, time = (known.offsets.get(""), known.times.get("", 0)) if known else (None, 0)
            writer = LogWriter(state, store, calendar)
            self._followers[source] = Follower(
                source.name, definitions[source], state, store, writer, at, time
            )

    def poll(self, whole: Set[str], is_trial: bool) -> dict[str, Poll]:
        server, followers = self._server, self._followers
        self._mind_gaps(accepts=any(source.name in whole for source in followers))
        held = server.held_bytes()
        if not is_trial:
            server.keep_log()
        copying = {s for s, own in followers.items() if own.at is None or s.name in whole}
        while True:
            with ExitStack() as stack:
                tables = {self._log.tables[source] for source in copying}
                end = stack.enter_context(server.snapshot(tables)) if copying else server.end()
                if (altered := self._follow(end)) <= copying:
                    for source in copying:
                        self._copy(source)
                    break
                copying |= altered
        return self._polls(end, held)

    def peek(self) -> Poll:
        """Return a poll of one source that has deliveries if there is anything new."""
        ((source, follower),) = self._followers.items()
        self._mind_gaps(accepts=False)
        end = self._server.end()
        if follower.at is None or self._follow(end, _PEEKED):
            follower.copy([], 0)
        return self._polls(end, self._server.held_bytes())[source.name]

    def _mind_gaps(self, *, accepts: bool) -> None:
        for source, known in self._known.items():
            if known and (gap := self._server.gap(known)):
                if not accepts:
                    fix = f"To copy its tables again, run `lakehouse resync {source.name}`."
                    raise OutageError(source.name, f"{gap}, so changes may be lost. {fix}")
                self._followers[source].at, self._notes[source] = None, f"{gap}."

    def _follow(self, end: int, limit: int | None = None) -> set[Source]:
        """Read the log up to a place. Return the sources whose tables must be copied again."""
        tables, altered, emptied = self._log.tables, set[Source](), set[Source]()
        behind = {s: own for s, own in self._followers.items() if own.at is not None}
        by_id: dict[object, list[tuple[Source, Follower, int]]] = {}
        for source, own in behind.items():
            by_id.setdefault(own.definition.id, []).append((source, own, own.at or 0))
        start = min((own.at or 0 for own in behind.values()), default=end)
        definitions = {tables[source]: own.definition for source, own in behind.items()}
        for change in self._server.changes(start, end, definitions, limit) if start < end else ():
            for source, own, after in by_id.get(change.table, ()):
                if change.at >= after and change.op == ALTERED:
                    altered.add(source)
                elif change.at >= after and source not in altered:
                    own.add(change)
                    emptied.update([source] if change.op == TRUNCATE else ())
        for source, own in behind.items():
            own.flush()
            own.at, known = max(end, own.at or 0), self._known[source]
            version, _, storage = known.state.partition(" ") if known else ("", "", "")
            now = self._server.define(tables[source])
            if version != now.version or (storage != now.storage and source not in emptied):
                altered.add(source)
        for source in altered:
            self._notes[source] = f"{tables[source].table} was altered, so it is copied again."
        return altered

    def _copy(self, source: Source) -> None:
        follower, table = self._followers[source], self._log.tables[source]
        follower.definition = self._server.define(table)
        follower.copy(self._server.copy(table, follower.definition), self._server.now())

    def _polls(self, end: int, held: int | None) -> dict[str, Poll]:
        polls, progress, origin = {}, [], self._server.origin(end)
        for source, own in self._followers.items():
            state, slot = own.definition.state, self._log.slot
            position = LogPosition(origin, {"": end}, {"": own.time}, state, slot)
            deliveries, note = own.writer.deliveries(position), self._notes.get(source)
            polls[source.name] = Poll(deliveries, [note] if note else [], lag=own.writer.lag(held))
            progress.append(([*own.state, *deliveries], position))
        next(iter(polls.values())).acknowledge = partial(self._acknowledge, progress, end)
        return polls

    def _acknowledge(self, progress: list[tuple[list[Delivery], LogPosition]], end: int) -> None:
        for state, position in progress:
            record_progress(state, self._store, position)
        with self._log.open() as server:
            server.release(end)


class ChangesConnector(Connector):
    """One source of a database's log, to look at. A build polls the whole `ChangeLog`."""

    def __init__(self, source: Source, changes: Changes, lake: str) -> None:
        super().__init__(source, changes.table)
        self._lake, self._open = lake, ExitStack()
        self._server: Server | None = None

    def probe(self) -> str:
        with (log := self._log(())).open() as server:
            log.check(server)
        return f"the log of {self.location} can be read"

    def version(self) -> object:
        """Return the end of the log, on a connection that stays open for the next time."""
        with suppress(OutageError), self._kept_open() as server:
            return server.end()
        return None

    def poll(self, state: State, store: ObjectStore, calendar: Calendar, quiet: timedelta) -> Poll:
        return self._log(state).poll(store, calendar, is_trial=True)[self.source.name]

    def peek(self, state: State, store: ObjectStore, calendar: Calendar) -> Poll:
        try:
            with (log := self._log(state)).open() as server:
                return _Reading(log, server, store, calendar).peek()
        except OutageError as error:
            return Poll(outages=[error])

    def _log(self, state: State) -> ChangeLog:
        return ChangeLog({self.source: state}, self._lake)

    @contextmanager
    def _kept_open(self) -> Iterator[Server]:
        with self._open.pop_all() as stack:
            server, self._server = self._server or stack.enter_context(self._log(()).open()), None
            yield server
            self._server, self._open = server, stack.pop_all()
