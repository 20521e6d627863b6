"""Cutting work into batches, and running them side by side."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 8
_MAX_BATCHES = 4
_LEAST_BATCH_BYTES = 256 << 20  # each has a DuckDB of its own


def batches_at_once(memory: int) -> int:
    """Return how many batches to run at once in some bytes. Much of a batch uses only one core."""
    return max(1, min(os.cpu_count() or 1, _MAX_BATCHES, memory // _LEAST_BATCH_BYTES))


def batches(items: Iterable[T], rows: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Group neighbouring items, up to a limit of rows. An item above the limit goes alone."""
    batch: list[T] = []
    total = 0
    for item in items:
        if batch and total + rows(item) > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += rows(item)
    if batch:
        yield batch


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map a function over items in threads, and yield the results in order.

    Threads suffice, since Polars, Arrow, zlib and hashlib all release the GIL.
    """
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
