"""Showing a query the rows in its windows."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from lakehouse.engine.compile.query import Relations
from lakehouse.engine.compile.tables import PARTITION_COLUMNS, CompiledModel, CompiledTable
from lakehouse.engine.plan.fingerprints import timeline_ends
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.parquet import FileSet, load_together
from lakehouse.tables.partitioning import WHOLE, PartitionKey, Period
from lakehouse.tables.windows import PARTITIONS, Window

_ROWS_PER_SCAN = 20_000  # Polars loads about so many in the time that it takes to open a file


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
    fits = 8 * context.runtime.batch_rows  # which allows for copies, and these rows have none
    for name in each[0] if table.declared.polars else ():
        sets = [rows for inputs in each if isinstance(rows := inputs[name], FileSet)]
        limit = min(fits, _ROWS_PER_SCAN * sum(len(s.files) for s in sets))
        for inputs, rows in zip(each, load_together(sets, limit), strict=False):
            inputs[name] = rows
    return each


def row_count(inputs: Relations) -> int:
    return sum(r.row_count if isinstance(r, FileSet) else r.height for r in inputs.values())


def read_window(
    context: Context, table: CompiledTable, window: Window, keys: Sequence[PartitionKey]
) -> FileSet | pl.DataFrame:
    """Return the rows of an input that lie in the window of any of some partitions."""
    upstream, state = context.tables[window.name], context.state(window.name)
    columns = upstream.columns_for(window.read)
    if window.read.window == "as_known":
        version = state.partition(WHOLE).published
        file = version.timeline.file if version and version.timeline else None
        known = FileSet(context.store, (file,) if file else (), columns).lazy()
        ends = timeline_ends(window, table.grain, context.transaction, context.calendar)
        if (end := max(ends[key] for key in keys)) < Period().end:
            known = known.filter(pl.col("known_from") < end)
        return known.sort("known_from").collect()
    needed = window.keys(keys, table.grain, upstream.grain, context.calendar)
    rows = state.rows(context.store, sorted(needed))
    return FileSet(context.store, rows.files, columns)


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
