"""The threads on which a build's batches run, so that an interrupt need not wait for them."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_GRACE = 1  # seconds for which an interrupted build waits for its batches


class BatchThreads:
    """Runs each batch on a daemon thread, while its caller or a thread of a pool waits for it.

    DuckDB and Polars take no notice of a signal until their query ends. A thread that only waits
    does, and a process can exit without its daemon threads.
    """

    def __init__(self, at_once: int) -> None:
        self._pool, self._local = ThreadPoolExecutor(at_once), threading.local()
        self._running: set[Future[Any]] = set()
        self._closed: Future[Any] = Future()
        self._starting = threading.Lock()

    @property
    def slot(self) -> int:
        """A number that the current thread shares with no thread that is working at this time."""
        return getattr(self._local, "slot", None) or threading.get_ident()

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Run batches, a few at a time, and yield their results in order."""
        run = partial(self._run, work)
        if len(items) <= 1:
            return map(run, items)
        return self._in_order(deque(self._pool.submit(run, item) for item in items))

    def close(self, interrupt: Callable[[], None], *, is_urgent: bool) -> bool:
        """Call `interrupt` until no batch is running. Return False if one had to be left behind."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        with self._starting:
            self._closed.set_result(None)
        deadline = time.monotonic() + _GRACE if is_urgent else math.inf
        while running := [batch for batch in self._running.copy() if not batch.done()]:
            if time.monotonic() > deadline:
                return False
            interrupt()  # again and again, since a batch may be between two queries
            wait(running, timeout=0.02)
        return True

    def _run(self, work: Callable[[T], R], item: T) -> R:
        batch: Future[R] = Future()
        slot = self.slot

        def run() -> None:
            self._local.slot = slot
            try:
                batch.set_result(work(item))
            except BaseException as error:
                batch.set_exception(error)

        with self._starting:
            if not self._closed.done():
                threading.Thread(target=run, daemon=True).start()
                self._running.add(batch)
        self._wait_for(batch)
        if batch.done():
            self._running.discard(batch)
        return batch.result(timeout=0)  # once closed, nobody reads it

    def _in_order(self, batches: deque[Future[R]]) -> Iterator[R]:
        try:
            while batches:
                self._wait_for(batches[0])
                yield batches.popleft().result(timeout=0)
        finally:
            for batch in batches:
                batch.cancel()

    def _wait_for(self, batch: Future[Any]) -> None:
        # In short waits: once Polars is imported, a signal no longer wakes a thread from a lock.
        while not wait([batch, self._closed], 0.1, FIRST_COMPLETED).done:
            pass
