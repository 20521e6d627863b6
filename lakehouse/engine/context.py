"""What every step of a build has at hand."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import duckdb

from lakehouse.engine.batching import batches_at_once
from lakehouse.engine.draft import Draft
from lakehouse.engine.plan import Step
from lakehouse.engine.workspace import Workspace
from lakehouse.sources.landing import LandedFile
from lakehouse.storage.duck import connect
from lakehouse.storage.records import Decision, Manifest, Usage
from lakehouse.storage.store import Store
from lakehouse.tables.calendar import Calendar

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[str, int, int], None]  # a task's name, how much is done, and of how much

_BYTES_PER_ROW = 4_000  # a row of a dozen columns, in all the forms that it takes during a batch


def no_progress(task: str, done: int, total: int) -> None:
    pass


@dataclass
class Context:
    workspace: Workspace
    draft: Draft
    calendar: Calendar
    progress: Progress = no_progress
    forced: Mapping[str, Set[str]] = field(default_factory=dict)  # partitions to do afresh
    reread: Mapping[str, Set[str]] = field(default_factory=dict)  # and whose deliveries too
    one_at_a_time: bool = False
    notes: list[str] = field(default_factory=list)  # for the user
    decisions: list[Decision] = field(default_factory=list)
    adopted: list[Step] = field(default_factory=list)  # carried out by an earlier build
    candidate: Manifest | None = None  # which those were staged as
    outages: list[str] = field(default_factory=list)  # sources that could not be reached
    landed: dict[str, list[LandedFile]] = field(default_factory=dict)  # what a scan found unknown
    # Work by what went into it, so that a writer that must plan again need not do it again.
    done: dict[Hashable, Any] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)  # by table
    resources: ExitStack = field(default_factory=ExitStack)
    _connections: dict[int, duckdb.DuckDBPyConnection] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        return self.draft.store

    @property
    def batch_rows(self) -> int:
        return max(1, self.workspace.settings.memory // _BYTES_PER_ROW // batches_at_once())

    @property
    def most_rows(self) -> int:
        """Of one delivery or partition that is taken whole, since cutting it up has a price."""
        return 3 * self.batch_rows

    @property
    def batch_limit(self) -> int:
        return -1 if self.one_at_a_time else self.batch_rows

    @property
    def db(self) -> duckdb.DuckDBPyConnection:
        """This thread's own, since a query names its inputs with views."""
        if (thread := threading.get_ident()) not in self._connections:
            spill = self.resources.enter_context(self.store.temporary())
            memory = max(self.workspace.settings.memory // batches_at_once(), 192 << 20)
            db = connect(self.calendar.zone.key, memory=memory, spill=spill)
            self.store.attach(db)
            self._connections[thread] = self.resources.enter_context(closing(db))
        return self._connections[thread]

    def each(
        self, task: Callable[["Context", str, T], R], table: str, items: Sequence[T]
    ) -> Iterator[R]:
        """A table's batches, here or on the cluster, with their results in order."""
        is_in_the_lake = self.store is self.workspace.log.store  # no worker sees a scratch folder
        if self.workspace.settings.dask_scheduler and items and is_in_the_lake:
            from lakehouse.engine.cluster import on_workers

            return on_workers(self, task, table, items)
        return self.side_by_side(partial(task, self, table), items)

    def side_by_side(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) < 2 or self.one_at_a_time:
            return map(work, items)
        return self._threads.map(work, items)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(batches_at_once())

    @contextmanager
    def metered(self, table: str) -> Iterator[None]:
        """Put all that is done meanwhile down to one table."""
        self.store.traffic.take()
        start, cpu = time.monotonic(), time.process_time()
        yield
        spent = Usage(time.monotonic() - start, time.process_time() - cpu)
        self.usage[table] = self.usage.get(table, Usage()) + spent + self.store.traffic.take()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.resources.close()
