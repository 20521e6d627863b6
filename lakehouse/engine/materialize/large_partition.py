"""Writing and validating one partition that is too large for memory, a batch of rows at a time."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import polars as pl
from msgspec.structs import replace

from lakehouse.column_digests import RunningDigests
from lakehouse.contracts.rule import Rule
from lakehouse.contracts.validation import SAMPLES, Rejections, Repeats, unique_keys
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.materialize.writer import (
    digest_key,
    empty_batch,
    outcome_of,
    statistics_of,
    with_digests,
    write_batch,
)
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import MemoryLimitError
from lakehouse.quoting import identifier
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import table_folder, write_rows
from lakehouse.storage.data.sizes import rebatched, whole_or_stream
from lakehouse.storage.data.types import layout_of
from lakehouse.storage.records import DataFile, Hold, Outcome
from lakehouse.tables.partitioning import WHOLE, PartitionKey
from lakehouse.tables.verdict import Verdicts


class LargePartition:
    """A partition whose valid rows are written as they come, as a file for each batch."""

    def __init__(self, context: Context, table: CompiledModel, step: Step) -> None:
        self._context, self._table, self._step = context, table, step
        self._files: list[DataFile] = []
        self._digests = RunningDigests(digest_key(table))
        self._times: list[datetime] = []  # each batch's newest event
        self._nulls = Counter[str]()

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self._files)

    def add(self, frames: Iterable[pl.DataFrame]) -> None:
        context, table, key = self._context, self._table, self._step.partition
        for rows in rebatched(frames, context.runtime.batch_bytes):
            own = rows.drop("_partition")
            self._files.append(write_rows(context.store, table_folder(table.name), own))
            self._digests.add(own)
            newest, nulls = statistics_of(table, rows, context.calendar.zone)[key]
            if newest:
                self._times.append(newest)
            self._nulls.update(nulls)

    def finish(
        self,
        rejections: Rejections,
        all_rejects: Iterable[pl.DataFrame] | None = None,
        if_approved: Iterable[pl.DataFrame] = (),
    ) -> Outcome:
        """Validate the rows, and return the outcome, as `write_batch` does."""
        context, table, step = self._context, self._table, self._step
        written = FileSet(context.store, tuple(self._files), table.columns)
        verdicts = validate_files(context, table, step.partition, written, rejections)
        outcome = outcome_of(context, table, step, verdicts, rejections, all_rejects)
        if isinstance(outcome, Hold):
            return outcome
        record = step.record_in(context.transaction)
        if is_approved := record.approves(step.fingerprint):
            self.add(if_approved)
        version = with_digests(table, outcome, self._digests.value, verdicts, is_approved)
        files = tuple(self._files)
        last = None if step.is_forced else record.published
        if files and last and last.files:
            is_same_layout = last.files[0].layout == layout_of(table.columns)
            if last.digest == version.digest and is_same_layout:
                files = last.files
        newest = max(self._times, default=None)
        return replace(version, files=files, nulls=dict(self._nulls), newest_event=newest)


def write_large(
    context: Context,
    table: CompiledModel,
    step: Step,
    frames: Iterable[pl.DataFrame],
    rejections: Rejections,
) -> Outcome:
    """Write one partition's valid rows, however many they are."""
    found = whole_if_possible(context, table, step.partition, frames, with_row_checks=False)
    if isinstance(found, pl.DataFrame):
        rows = found if found.height else empty_batch(table)
        return write_batch(context, table, [step], rows, {step.partition: rejections})[0]
    partition = LargePartition(context, table, step)
    partition.add(found)
    return partition.finish(rejections)


def whole_if_possible(
    context: Context,
    table: CompiledModel,
    key: PartitionKey,
    frames: Iterable[pl.DataFrame],
    *,
    with_row_checks: bool,
) -> pl.DataFrame | Iterable[pl.DataFrame]:
    """Return a partition as one frame if it is small, or if a check must see it whole.

    Raises MemoryLimitError if it is too large for such a check.
    """
    runtime, checks = context.runtime, table.rules.needing_all_rows(with_row_checks=with_row_checks)
    found = whole_or_stream(frames, runtime.whole_bytes if checks else runtime.max_bytes)
    if isinstance(found, list):
        return pl.concat(found) if found else pl.DataFrame()
    if checks:
        raise too_large_for(checks[0], context, table, key)
    return found


def too_large_for(
    rule: Rule, context: Context, table: CompiledModel, key: PartitionKey
) -> MemoryLimitError:
    """Return the error for a partition that does not fit in memory, which a check must see."""
    which = "the table" if key == WHOLE else f"partition {key}"
    problem = f"its Pandera check {rule.check.name} must see all of {which}, and that"
    fix = "write the check as SQL in the contract, or give the table smaller partitions"
    return MemoryLimitError(table.name, problem, context.runtime.memory, fix)


def validate_files(
    context: Context, table: CompiledModel, key: PartitionKey, rows: FileSet, rejections: Rejections
) -> Verdicts:
    """Validate a partition on disk. It must have no check that needs all its rows."""
    keys = unique_keys(table.declared, table.rules)
    repeated = {columns: _repeats(context, table, rows, columns) for columns in keys}
    return table.validate(empty_batch(table), {key: rejections}, repeated)[key]


def _repeats(
    context: Context, table: CompiledModel, files: FileSet, columns: tuple[str, ...]
) -> Repeats:
    db, names = context.runtime.db, list(map(identifier, columns))
    rows = f"(FROM ({files.sql()}))"
    if table.declared.books_corrections:  # a correction repeats the key that it corrects
        rows = f"(FROM {rows} WHERE correction IS NULL)"
    key, order = ", ".join(names), ", ".join(f"{name} NULLS FIRST" for name in names)
    if not db.rows(f"SELECT 1 FROM {rows} GROUP BY hash({key}) HAVING count(*) > 1 LIMIT 1"):
        return Repeats(0, pl.DataFrame())  # which is quicker than comparing the keys
    keys = f"(SELECT {key}, count(*) AS _rows FROM {rows} GROUP BY ALL HAVING count(*) > 1)"
    ((count,),) = db.rows(f"SELECT coalesce(sum(_rows), 0) FROM {keys}")
    first = f"ORDER BY {order} LIMIT {SAMPLES}"
    same = " AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in names)
    found = db.frame(f"FROM {rows} AS a SEMI JOIN (FROM {keys} {first}) AS b ON {same} {first}")
    return Repeats(count, found.cast(pl.Schema(table.columns)))
