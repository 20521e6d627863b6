"""The memory, threads and DuckDB connections that a build works with."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar
from zoneinfo import ZoneInfo

from lakehouse.concurrency import batches_at_once
from lakehouse.engine.runtime.threads import BatchThreads
from lakehouse.progress import Progress
from lakehouse.storage.data.sizes import batch_bytes
from lakehouse.storage.data.spill import Spill
from lakehouse.storage.io.connection import Connection, limited_to, memory_errors
from lakehouse.storage.io.store import TEMPORARY, ObjectStore
from lakehouse.storage.records import ROW_BYTES, Usage

T = TypeVar("T")
R = TypeVar("R")

_SPARE_BYTES = 128 << 20  # of what is allowed above the setting, the libraries leave this much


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
        self.memory, self.progress, self.cache = memory, progress, cache
        self._zone, self._store = zone, store
        self._at_once = batches_at_once(memory)
        self.batch_bytes = batch_bytes(memory // self._at_once)
        self.batch_rows = self.batch_bytes // ROW_BYTES  # for rows that are known to be narrow
        # One delivery or partition is taken whole up to this size, since cutting it has a price.
        self.max_bytes = 3 * self.batch_bytes
        # And up to this size if it cannot be cut. Nothing else runs meanwhile.
        self.whole_bytes = (memory + _SPARE_BYTES) // 3
        self._threads, self._resources = BatchThreads(self._at_once), ExitStack()
        self._connections: dict[int, Connection] = {}
        self._owner = threading.get_ident()

    @property
    def db(self) -> Connection:
        """This thread's connection. Threads share none, since a query's inputs are views in it."""
        if (thread := self._threads.slot) not in self._connections:
            sharing = 1 if thread == self._owner else self._at_once  # the owner works alone
            spill = self._resources.enter_context(self._store.temporary())
            limits = limited_to(self.memory, spill, sharing)
            db = Connection(self._zone.key, self._store, **limits)
            self._connections[thread] = self._resources.enter_context(db)
        return self._connections[thread]

    @property
    def spill_folder(self) -> Path:
        """A folder on the lake's disk, since the system's temporary one may be in memory."""
        return self._store.local_root / TEMPORARY

    def spill(self) -> Spill:
        return Spill(self.spill_folder)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Run batches on the build's threads, and yield their results in order."""
        return self._threads.map(work, items)

    @contextmanager
    def metered(self, table: str) -> Iterator[None]:
        """Charge the time and bytes that are spent meanwhile to one table."""
        self._store.traffic.take()
        start, cpu, usage = time.monotonic(), time.process_time(), self.cache.usage
        with memory_errors(table, self.memory):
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
