"""A table that reads other tables: its query over the whole of them, built one window at a time."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from datetime import datetime
from functools import cache, partial
from itertools import chain, zip_longest

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import batches
from lakehouse.contracts.catalog import SCHEMA
from lakehouse.contracts.conform import conform
from lakehouse.contracts.rules import reasons
from lakehouse.contracts.validation import Rejections, summarised
from lakehouse.engine.compile.placement import assign_partitions, keys_in
from lakehouse.engine.compile.query import QueryError
from lakehouse.engine.materialize.batching import shared_sizes
from lakehouse.engine.materialize.inputs import (
    inputs_for,
    inputs_for_each,
    memory_of_inputs,
    with_same_inputs,
)
from lakehouse.engine.materialize.large_partition import LargePartition, whole_if_possible
from lakehouse.engine.materialize.recheck import rejects_of
from lakehouse.engine.materialize.strategies.base import ModelStrategy
from lakehouse.engine.materialize.writer import empty_batch, write_batch
from lakehouse.engine.plan.fingerprints import InputHashes, window_hashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.plan.strategy import Explain
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.sizes import rebatched, whole_or_stream
from lakehouse.storage.metadata.quarantine import EXCEPTIONS
from lakehouse.storage.records import Fingerprint, Hold, Outcome
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey, nests
from lakehouse.tables.windows import Window, is_in_runs

logger = logging.getLogger(__name__)

_TOO_NARROW = "it was built from too narrow a window of {}"
_IS_VALID = pl.col("_reason").is_null()


class DerivedStrategy(ModelStrategy):
    """Building runs the query once for each batch of partitions."""

    def fingerprints(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, Fingerprint]:
        """Return what each partition should be built from, in its own form if that is equal.

        It may have been built with its windows declared, or before its inputs' columns had digests.
        """
        table, wanted = self.table, super().fingerprints(lake, calendar)
        windows = [dataclasses.replace(window, columns=None) for window in table.windows.all]
        by_whole_rows = cache(lambda: window_hashes(windows, table.grain, lake, calendar))
        for key, part in lake.table(table.name).partitions.items():
            last, own = part.hold or part.published, wanted.get(key)
            if not (last and own) or (built := last.fingerprint) == own:
                continue
            if table.is_its_code(built.code) and (
                built.inputs == own.inputs or built.inputs == by_whole_rows().get(key, "")
            ):
                wanted[key] = replace(built, contract=own.contract)
        return wanted

    def input_hashes(self, lake: LakeState, calendar: Calendar) -> InputHashes:
        return window_hashes(self.table.windows.all, self.table.grain, lake, calendar)

    def explainer(self, lake: LakeState, calendar: Calendar) -> Explain:
        table, windows = self.table, self.table.windows.all
        declared = [Window(read) for read in table.reads]
        as_declared = cache(lambda: window_hashes(declared, table.grain, lake, calendar))

        def explain(key: PartitionKey, old: Fingerprint, new: Fingerprint) -> str:
            was, now = (each.inputs.split(",") for each in (old, new))
            pairs = zip_longest(windows, was, now, fillvalue="")
            changed = ", ".join(
                window.name for window, a, b in pairs if a != b and isinstance(window, Window)
            )
            # Versions that derived no windows recorded only the rows in the declared ones.
            version = lake.table(table.name).published.get(key)
            if (
                version
                and not version.has_derived_windows
                and old.inputs == as_declared().get(key, "")
            ):
                return _TOO_NARROW.format(changed)
            if changed == table.name:
                return "the partition before it changed"
            return f"its input {changed} changed"

        return explain

    def outdated(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, str]:
        """Find what an earlier version may have built from undeclared rows that have since gone.

        An empty partition adds nothing to a fingerprint, so no fingerprint shows that.
        """
        table, found = self.table, {}
        if not (windows := [window for window in table.windows.inputs if window.spans is not None]):
            return {}
        old = {
            key: version.release
            for key, version in lake.table(table.name).published.items()
            if not version.has_derived_windows
            and version.fingerprint.code != table.spelt_out_hash  # which declared enough
        }
        if not old:
            return {}
        for window in windows:
            state = lake.table(window.name)
            cut = table.grain, state.header.grain, calendar
            derived, declared = window.positions(*cut), Window(window.read).positions(*cut)
            for at, theirs in enumerate(calendar.partitioning(state.header.grain).keys):
                if (empty := state.published.get(theirs)) and not empty.digest:
                    for key in (k for k in old if old[k] < empty.release and k in derived):
                        if is_in_runs(at, derived[key]) and not is_in_runs(at, declared[key]):
                            found[key] = _TOO_NARROW.format(window.name)
        return found

    def ingest(self, context: Context, reread: Set[PartitionKey]) -> None:
        context.transaction.update(self.table.name, entries={}, merged={})  # if it read a source

    def sizes(self, context: Context) -> Callable[[PartitionKey], int]:
        if self.table.windows.runs_alone:
            return partial(self._size, context)
        if self._reads_everything(context):
            return lambda key: 0
        return shared_sizes(context, self.table)

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        by_key = {step.partition: step for step in steps}
        outcomes: dict[PartitionKey, Outcome] = {}
        try:
            with closing(self._query(context, sorted(by_key))) as frames:
                outcomes.update(self._write_all(context, by_key, frames))
        except QueryError as error:
            half = len(steps) // 2
            if len(with_same_inputs(context, self.table, list(by_key))) > 1:  # find those at fault
                return self.stage(context, steps[:half]) + self.stage(context, steps[half:])
            verdict = self.table.masked(SCHEMA.failure(f"the query fails: {error}"))
            return [
                Hold(s.fingerprint, "check", verdict.message, (verdict,), query_failed=True)
                for s in steps
            ]
        return [outcomes[key] for key in by_key]

    def rejections(
        self, context: Context, keys: Sequence[PartitionKey]
    ) -> dict[PartitionKey, Rejections]:
        found, published = {}, context.state(self.table.name).published
        limit = context.runtime.batch_bytes
        for key in keys:
            version = published[key]
            own = (version.rejects,) if version.rejects else ()
            files = FileSet(context.store, own, EXCEPTIONS)
            rejects = summarised(map(pl.LazyFrame.collect, files.pieces(limit)))
            checked = version.rows + version.rejected
            found[key] = dataclasses.replace(rejects, checked=checked, invalid=version.rejected)
        return found

    def waiting_since(self, context: Context) -> Iterator[datetime]:
        calendar = context.calendar
        built_in = defaultdict(list)  # the partitions that are behind, by their last release
        for key, built in self.behind(context).items():
            built_in[built.release if built else 0].append(key)
        for window in self.table.windows.inputs:
            state = context.state(window.name)
            for since, own in built_in.items():
                keys = window.keys(own, self.table.grain, state.header.grain, calendar)
                read = filter(None, map(state.published.get, keys))
                yield from (v.published_at or calendar.now for v in read if v.release > since)

    def _reads_everything(self, context: Context) -> bool:
        """Return whether each batch would read a whole input again, so that one batch is best."""
        partitioned = (w for w in self.table.windows.inputs if context.tables[w.name].grain)
        return not all(window.shape.is_bounded for window in partitioned)

    def _size(self, context: Context, key: PartitionKey) -> int:
        """Estimate the input bytes in the windows of a partition whose query runs for it alone."""
        calendar, total = context.calendar, 0
        period = calendar.partitioning(self.table.grain).period(key)
        for window in self.table.windows.inputs:
            if (state := context.state(window.name)).header.grain:
                keys = calendar.partitioning(state.header.grain).within(period)
                versions = filter(None, map(state.published.get, keys))
                periods = (window.shape.same_as or window.read).count
                total += periods * sum(version.memory for version in versions)
        return total

    def _query(
        self, context: Context, keys: list[PartitionKey]
    ) -> Generator[pl.DataFrame, None, None]:
        """Run the query, and yield the rows of some partitions, a batch at a time in any order."""
        table, runtime = self.table, context.runtime
        if table.windows.runs_alone:
            yield from self._query_each(context, keys)
        else:
            for rows in table.query.stream(inputs_for(context, table, keys), runtime.db, runtime):
                yield self._own_rows(context, [keys], rows)

    def _query_each(self, context: Context, keys: list[PartitionKey]) -> Iterator[pl.DataFrame]:
        """Run the query once for each window, and yield the rows that belong to its partitions."""
        table, runtime = self.table, context.runtime
        groups = with_same_inputs(context, table, keys)
        runs = zip(groups, inputs_for_each(context, table, groups), strict=True)
        # An output may be as large as its window, so only a few are held before they are cut down.
        for batch in batches(runs, lambda run: memory_of_inputs(run[1]), runtime.batch_bytes):
            (own, first), *others = batch
            if not others and (not table.grain or memory_of_inputs(first) > runtime.batch_bytes):
                for rows in table.query.stream(first, runtime.db, runtime):
                    yield self._own_rows(context, [own], rows)
                continue
            outputs = table.query.run_each([inputs for _, inputs in batch], runtime.db)
            sizes = pl.Series([output.height for output in outputs], dtype=pl.UInt32)
            owners = pl.Series(range(len(batch))).repeat_by(sizes).explode().drop_nulls()
            rows = pl.concat(outputs, how="vertical_relaxed")
            yield self._own_rows(context, [group for group, _ in batch], rows, owners)

    def _own_rows(
        self,
        context: Context,
        groups: list[list[PartitionKey]],
        output: pl.DataFrame,
        owners: pl.Series | None = None,
    ) -> pl.DataFrame:
        """Type and place a query's output, and keep the rows of the partitions that it was run for.

        `owners` has the group that each row was computed for, if there were several runs.
        """
        table, declared, zone = self.table, self.table.declared, context.calendar.zone
        rows, broken = conform(output, table.columns, zone, declared.untyped)
        rows = assign_partitions(rows, declared, zone).with_columns(_reason=reasons(broken))
        if rows["_partition"].has_nulls():
            raise QueryError(f"it gives rows whose {declared.partition_by} is empty")
        if table.grain:
            self._check_rows_outside(context, rows)
        group_of = {str(key): number for number, keys in enumerate(groups) for key in keys}
        found = rows["_partition"].replace_strict(group_of, default=-1, return_dtype=pl.Int64)
        is_own = found == (0 if owners is None else owners)
        # A function that sees only its own period and answers for another would lose those rows.
        if declared.polars and not is_own.all() and self._sees_only_its_period(context):
            raise QueryError(
                f"from one {table.grain}'s input it gives rows for another "
                f"({rows['_partition'].filter(~is_own)[0]}). "
                "Declare how far it looks, with lh.trailing, lh.to_date or lh.whole"
            )
        return rows.filter(is_own).select(*table.columns, "_partition", "_reason")

    def _check_rows_outside(self, context: Context, rows: pl.DataFrame) -> None:
        """Warn of rows that no partition can hold. Refuse them if nobody asked for partitions."""
        table, declared, calendar = self.table, self.table.declared, context.calendar
        partitioning = calendar.partitioning(table.grain)
        outside = sorted(key for key in keys_in(rows["_partition"]) if key not in partitioning)
        if not outside:
            return
        problem = f"it gives rows for {outside[0]}, outside the calendar, {calendar}"
        fix = "Set LAKEHOUSE_START or LAKEHOUSE_END, or"
        if declared.is_imported:
            raise QueryError(f"{problem}. {fix} give it the meta `partitioned: false`")
        if declared.has_inferred_grain:
            raise QueryError(
                f"{problem}. {fix} set grain=None to keep them, or grain={table.grain!r} to "
                "leave them out"
            )
        # A window that follows an input's time spills over the calendar's ends by its nature.
        partitioned = (w for w in table.windows.inputs if context.tables[w.name].grain)
        if any(window.shape.is_bounded for window in partitioned):
            return
        logger.warning("%s: %s, which are left out. %s set grain=None.", table.name, problem, fix)

    def _sees_only_its_period(self, context: Context) -> bool:
        reads = (read for read in self.table.declared.arguments if read.window != "as_known")
        return all(
            r.window == "same" and nests(context.tables[r.name].grain, self.table.grain)
            for r in reads
        )

    def _write_all(
        self, context: Context, steps: Mapping[PartitionKey, Step], frames: Iterable[pl.DataFrame]
    ) -> Iterator[tuple[PartitionKey, Outcome]]:
        """Write the query's rows. If they are many, they first go to disk by partition."""
        runtime, nothing = context.runtime, self._no_rows()
        if len(steps) == 1:
            ((key, step),) = steps.items()
            yield key, self._write_one(context, step, frames)
        elif isinstance(found := whole_or_stream(frames, runtime.max_bytes), list):
            rows = pl.concat([found.pop(0) for _ in range(len(found))] or [nothing])
            yield from zip(steps, self._write(context, list(steps.values()), rows), strict=True)
        else:
            with runtime.spill() as spill:
                for rows in found:
                    spill.scatter(rows, pl.col("_partition"))
                for keys in batches(
                    sorted(steps), lambda k: spill.sizes[str(k)], runtime.batch_bytes
                ):
                    own = chain.from_iterable(spill.frames(str(key)) for key in keys)
                    yield from self._write_all(context, {key: steps[key] for key in keys}, own)

    def _no_rows(self) -> pl.DataFrame:
        return empty_batch(self.table).with_columns(_reason=pl.lit(None, pl.String))

    def _write_one(self, context: Context, step: Step, frames: Iterable[pl.DataFrame]) -> Outcome:
        """Write one partition of any size. A large one's invalid rows wait on disk."""
        table, key, columns = self.table, step.partition, list(self.table.columns)
        found = whole_if_possible(context, table, key, frames, with_row_checks=True)
        if isinstance(found, pl.DataFrame):
            return self._write(context, [step], found if found.height else self._no_rows())[0]
        partition, limit = LargePartition(context, table, step), context.runtime.batch_bytes
        with context.runtime.spill() as invalid:
            for rows in map(self._with_reasons, rebatched(found, limit)):
                partition.add([rows.filter(_IS_VALID).drop("_reason")])
                invalid.add(rows.filter(~_IS_VALID))

            def rejects() -> Iterator[pl.DataFrame]:
                return (rejects_of(rows, columns)[key] for rows in invalid.frames())

            counted = summarised(rejects())
            rejections = dataclasses.replace(counted, checked=partition.rows + counted.invalid)
            approvable = () if table.declared.quarantines else invalid.frames()
            return partition.finish(rejections, rejects(), (r.drop("_reason") for r in approvable))

    def _with_reasons(self, rows: pl.DataFrame) -> pl.DataFrame:
        found = reasons(self.table.rules.broken_by(rows, "_partition"))
        return rows.with_columns(_reason=pl.coalesce("_reason", found))

    def _write(self, context: Context, steps: list[Step], rows: pl.DataFrame) -> list[Outcome]:
        """Set aside the rows that break the schema, and write the partitions that pass."""
        table, columns = self.table, list(self.table.columns)
        rows = self._with_reasons(rows)
        sizes = dict(rows["_partition"].value_counts().rows())
        rejections = {
            step.partition: Rejections(sizes.get(str(step.partition), 0)) for step in steps
        }
        for key, rejects in rejects_of(rows, columns).items():
            rejections[key] = Rejections(sizes[str(key)], rejects.height, rejects)
        valid, invalid = (rows.filter(test).drop("_reason") for test in (_IS_VALID, ~_IS_VALID))
        if table.declared.quarantines:
            return write_batch(context, table, steps, valid, rejections)
        return write_batch(context, table, steps, valid, rejections, if_approved=invalid)
