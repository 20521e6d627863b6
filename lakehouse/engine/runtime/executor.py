"""Running a table's work in batches, here or on a cluster, and never twice."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

from lakehouse.concurrency import batches
from lakehouse.engine.runtime.context import Context

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


def run_in_batches(
    context: Context,
    table: str,
    task: Callable[[Context, str, list[T]], list[R]],
    items: Mapping[Hashable, T],
    *,
    size: Callable[[T], int],
    limit: int | None = None,
    kind: Callable[[T], object] = lambda item: None,
    label: str = "",
) -> list[R]:
    """Return a task's result for each item. An item's key is all that goes into its result.

    A batch has items of one `kind`, whose sizes add up to at most `limit`: by default the bytes
    that fit in memory. The task is sent to Dask's workers by name, so it must be a module's
    function or a class method.
    """
    runtime, request, cache = context.runtime, context.request, context.runtime.cache.results
    todo = [key for key in items if (table, key) not in cache]
    limit = limit or runtime.batch_bytes
    if request.one_at_a_time:
        limit = -1  # so that even empty items go alone
    alike = (own for _, own in groupby(todo, lambda key: kind(items[key])))
    keys = [batch for own in alike for batch in batches(own, lambda key: size(items[key]), limit)]
    groups = [[items[key] for key in batch] for batch in keys]
    if groups and _has_cluster(context):
        from lakehouse.engine.runtime.cluster import on_workers  # it needs an extra

        results = on_workers(context, task, table, groups)
    else:
        run = partial(task, context, table)
        results = map(run, groups) if request.one_at_a_time else _here(context, run, groups, size)
    done = 0
    for batch, found in zip(keys, results, strict=True):
        cache.update(zip(((table, key) for key in batch), found, strict=True))
        done += len(batch)
        logger.debug("%s%s: %d of %d", table, label, done, len(todo))
        runtime.progress(table + label, done, len(todo))
    return [cache[table, key] for key in items]


def run_each(
    context: Context, table: str, task: Callable[[Context, str, T], R], items: Sequence[T]
) -> Iterator[R]:
    """Yield a task's result for each item, and keep none. One item alone is not worth sending."""
    if len(items) > 1 and _has_cluster(context):
        from lakehouse.engine.runtime.cluster import on_workers  # it needs an extra

        return on_workers(context, task, table, items)
    return context.runtime.map(partial(task, context, table), items)


def _has_cluster(context: Context) -> bool:
    return bool(context.workspace.settings.dask_scheduler) and context.store.is_shared


def _here(
    context: Context, run: Callable[[list[T]], R], groups: list[list[T]], size: Callable[[T], int]
) -> Iterator[R]:
    """Run batches side by side, apart from each large one, which has all the memory to itself."""
    runtime = context.runtime
    for is_large, alike in groupby(groups, lambda group: size(group[0]) > runtime.max_bytes):
        if is_large:
            for group in alike:
                yield from runtime.map(run, [group])
        else:
            yield from runtime.map(run, list(alike))
