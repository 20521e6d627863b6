"""The memory, threads and DuckDB connections that a build works with."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar
from zoneinfo import ZoneInfo

from lakehouse.concurrency import batches_at_once
from lakehouse.engine.runtime.threads import BatchThreads
from lakehouse.progress import Progress
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Usage

T = TypeVar("T")
R = TypeVar("R")

_BYTES_PER_ROW = 4_000  # a row of a dozen columns, in all the forms that it takes during a batch
_MIN_DUCKDB_BYTES = 192 << 20


@dataclass(frozen=True)
class WorkCache:
    """Work that is done but not yet published. A writer that loses a race reuses it."""

    results: dict[Hashable, Any] = field(default_factory=dict)  # by all that went into them
    usage: dict[str, Usage] = field(default_factory=dict)  # by table


class Runtime:
    """One attempt's resources. Use it as a context manager."""

    def __init__(
        self, memory: int, zone: ZoneInfo, store: ObjectStore, progress: Progress, cache: WorkCache
    ) -> None:
        self.progress, self.cache = progress, cache
        self._memory, self._zone, self._store = memory // batches_at_once(), zone, store
        self.batch_rows = max(1, self._memory // _BYTES_PER_ROW)
        # One delivery or partition is taken whole up to this size, since cutting it has a price.
        self.max_rows = 3 * self.batch_rows
        self._threads, self._resources = BatchThreads(), ExitStack()
        self._connections: dict[int, Connection] = {}

    @property
    def db(self) -> Connection:
        """This thread's connection. Threads share none, since a query's inputs are views in it."""
        if (thread := self._threads.slot) not in self._connections:
            spill = str(self._resources.enter_context(self._store.temporary()))
            limit = f"{max(self._memory, _MIN_DUCKDB_BYTES)}B"
            db = Connection(self._zone.key, self._store, memory_limit=limit, temp_directory=spill)
            self._connections[thread] = self._resources.enter_context(db)
        return self._connections[thread]

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Run batches on the build's threads, and yield their results in order."""
        return self._threads.map(work, items)

    @contextmanager
    def metered(self, table: str) -> Iterator[None]:
        """Charge the time and bytes that are spent meanwhile to one table."""
        self._store.traffic.take()
        start, cpu, usage = time.monotonic(), time.process_time(), self.cache.usage
        yield
        spent = Usage(time.monotonic() - start, time.process_time() - cpu)
        usage[table] = usage.get(table, Usage()) + spent + self._store.traffic.take()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        is_interrupt = error is not None and not isinstance(error, Exception)
        # A batch that is left behind keeps its connection. Nothing will refer to what it writes.
        if self._threads.close(self._interrupt_queries, is_urgent=is_interrupt):
            self._resources.close()

    def _interrupt_queries(self) -> None:
        for db in self._connections.copy().values():
            db.duckdb.interrupt()
