"""Showing a query the rows in its windows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from lakehouse.engine.compile.query import Relations
from lakehouse.engine.compile.tables import PARTITION_COLUMNS, CompiledModel, CompiledTable
from lakehouse.engine.plan.fingerprints import timeline_ends
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import MemoryLimitError
from lakehouse.quoting import literal
from lakehouse.storage.data.file_sets import FileSet, load_together
from lakehouse.storage.data.sizes import mean_width, memory_of, whole_or_stream
from lakehouse.tables.partitioning import WHOLE, PartitionKey, Period
from lakehouse.tables.windows import PARTITIONS, Window

_ROWS_PER_SCAN = 20_000  # Polars loads about so many in the time that it takes to open a file


@dataclass(frozen=True)
class _KnownBefore(FileSet):
    """A timeline of which SQL sees only what was known before a time."""

    end: datetime | None

    def sql(self, *, named: bool = False) -> str:
        test = f"known_from < {literal(self.end.isoformat())}::TIMESTAMPTZ" if self.end else "true"
        return f"FROM ({super().sql(named=named)}) WHERE {test}"


def inputs_for(context: Context, table: CompiledModel, keys: Sequence[PartitionKey]) -> Relations:
    """Return all that a table's query needs to give the rows of some partitions."""
    calendar, windows = context.calendar, table.windows
    inputs = {window.name: read_window(context, table, window, keys) for window in windows.inputs}
    if windows.previous:
        inputs[table.name] = read_window(context, table, windows.previous, keys)
    if table.grain and table.query.reads_partitions:
        if windows.partitions:
            keys = sorted(windows.partitions.keys(keys, table.grain, table.grain, calendar))
        periods = map(calendar.partitioning(table.grain).period, keys)
        listed = [(p.start.astimezone(calendar.zone).date(), p.start, p.end) for p in periods]
        inputs[PARTITIONS] = pl.DataFrame(listed, schema=dict(PARTITION_COLUMNS), orient="row")
    return inputs


def inputs_for_each(
    context: Context, table: CompiledModel, groups: Sequence[Sequence[PartitionKey]]
) -> Sequence[Relations]:
    """Return the inputs of several runs. A Polars function's small files are read only once."""
    each = [dict(inputs_for(context, table, keys)) for keys in groups]
    if not table.declared.polars:
        return each
    fits = context.runtime.max_bytes
    for name in each[0]:
        sets = [rows for inputs in each if isinstance(rows := inputs[name], FileSet)]
        files = [file for rows in sets for file in rows.files]
        limit = min(fits // mean_width(files), _ROWS_PER_SCAN * len(files))
        for inputs, rows in zip(each, load_together(sets, limit), strict=False):
            inputs[name] = rows
    return each


def memory_of_inputs(inputs: Relations) -> int:
    """Return the bytes that a query's inputs take once they are read."""
    return sum(r.memory if isinstance(r, FileSet) else memory_of(r) for r in inputs.values())


def read_window(
    context: Context, table: CompiledTable, window: Window, keys: Sequence[PartitionKey]
) -> FileSet | pl.DataFrame:
    """Return the rows of an input that lie in the window of any of some partitions."""
    upstream, state = context.tables[window.name], context.state(window.name)
    columns = upstream.columns_for(window.read)
    if window.read.window == "as_known":
        version = state.partition(WHOLE).published
        file = version.timeline.file if version and version.timeline else None
        rows = FileSet(context.store, (file,) if file else (), columns)
        ends = timeline_ends(window, table.grain, context.transaction, context.calendar)
        end = max(ends[key] for key in keys)
        return _known_before(context, table, rows, end if end < Period().end else None)
    needed = window.keys(keys, table.grain, upstream.grain, context.calendar)
    rows = state.rows(context.store, sorted(needed))
    return FileSet(context.store, rows.files, columns)


def _known_before(
    context: Context, table: CompiledTable, timeline: FileSet, end: datetime | None
) -> FileSet | pl.DataFrame:
    """Return the part of a timeline that was known before a time. A large one stays on disk."""
    runtime = context.runtime
    is_known = pl.col("known_from") < end if end else pl.lit(True)
    if timeline.memory <= runtime.max_bytes:
        return timeline.lazy().filter(is_known).sort("known_from").collect()
    if not context.tables.model(table.name).declared.polars:
        return _KnownBefore(timeline.store, timeline.files, timeline.columns, end)
    pieces = (rows.filter(is_known).collect() for rows in timeline.pieces(runtime.batch_bytes))
    if isinstance(found := whole_or_stream(pieces, runtime.whole_bytes), list):
        return pl.concat(found).sort("known_from")  # as `join_asof` needs it
    problem = "the timeline that its function reads with lh.as_known"
    raise MemoryLimitError(table.name, problem, runtime.memory, "write it in SQL, which spills")


def with_same_inputs(
    context: Context, table: CompiledModel, keys: Sequence[PartitionKey]
) -> list[list[PartitionKey]]:
    """Group the partitions whose query would be shown exactly the same rows."""
    windows, groups = table.windows.inputs, defaultdict(list)
    if table.query.reads_partitions or any(w.read.window == "as_known" for w in windows):
        return [[key] for key in keys]
    each = [
        w.positions(table.grain, context.tables[w.name].grain, context.calendar) for w in windows
    ]
    for key in keys:
        groups[tuple((run.start, run.stop) for runs in each for run in runs[key])].append(key)
    return list(groups.values())
