"""Entering deliveries in a table's ledger: each row is typed, queried, placed and judged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.conform import as_instant, conform
from lakehouse.contracts.rules import reasons
from lakehouse.engine.compiled import DELIVERY_COLUMNS, CompiledSource, CompiledTable
from lakehouse.engine.context import Context, batches
from lakehouse.engine.ledger.reading import ROW, unplaced_key
from lakehouse.engine.placing import grouped, partition_value, place
from lakehouse.engine.queries.base import QueryFailed
from lakehouse.engine.scan import in_order, latest_revisions
from lakehouse.hashing import hash_of
from lakehouse.sources.reader import PROBLEM
from lakehouse.sources.values import typed
from lakehouse.storage.parquet import FileSet, write_rows
from lakehouse.storage.records import Delivery, Entry
from lakehouse.tables.durations import format_duration
from lakehouse.tables.types import INSTANT

_KEY_SEPARATOR = "\x1f"


def enter_deliveries(context: Context, table: CompiledTable) -> None:
    source = context.workspace.tables[str(table.declared.source)]
    assert isinstance(source, CompiledSource)
    intake = _Intake(context, table, source)
    deliveries = in_order(context.draft.table(source.name).deliveries.values())
    counting = counting_deliveries(table, deliveries)
    entries, forced = context.draft.table(table.name).entries, context.forced.get(table.name, set())

    def is_forced(delivery: Delivery) -> bool:
        entry = entries.get(delivery.key)
        return entry is not None and any(k in forced for k in (*entry.partitions, entry.arrival))

    # What was known at a past moment includes deliveries that have since been replaced.
    wanted = [d for d in deliveries if d.key in counting or (table.declared.history and d.files)]
    kept = {
        d.key: entries[d.key]
        for d in deliveries
        if d.key in entries and entries[d.key].code == intake.code(d) and not is_forced(d)
    }
    unread = [delivery for delivery in wanted if delivery.key not in kept]
    limit, done = -1 if context.one_at_a_time else context.batch_rows, 0
    for batch in batches(unread, lambda delivery: delivery.rows, limit):
        kept |= {entry.key: entry for entry in intake.enter(batch)}
        done += len(batch)
        context.progress(f"{table.name}: deliveries", done, len(unread))
    entries = {key: replace(entry, counts=key in counting) for key, entry in kept.items()}
    context.draft.update(table.name, entries=entries)


def counting_deliveries(table: CompiledTable, deliveries: Sequence[Delivery]) -> set[str]:
    """The latest readable bytes under each name. With no key, equal bytes count once."""
    latest = latest_revisions(delivery for delivery in deliveries if not delivery.error)
    current = [delivery for delivery in deliveries if latest.get(delivery.name) is delivery]
    if table.declared.key or table.declared.group:
        return {delivery.key for delivery in current}
    return set({delivery.sha256: delivery.key for delivery in reversed(current)}.values())


@dataclass(frozen=True)
class _Intake:
    context: Context
    table: CompiledTable
    source: CompiledSource

    def arrival(self, delivery: Delivery) -> str:
        return self.context.calendar.grid(self.table.declared.grain).nearest(delivery.arrived_at)

    def code(self, delivery: Delivery) -> str:
        return hash_of(self.table.code, self.source.code, delivery.code, self.arrival(delivery))

    def enter(self, batch: list[Delivery]) -> Iterator[Entry]:
        try:
            rows = self._ledger_rows(batch) if any(d.rows for d in batch) else None
        except QueryFailed as failure:
            if len(batch) == 1:
                yield replace(self._entry(batch[0]), fault=f"the query fails on it: {failure}")
            else:  # find the deliveries that it fails on
                yield from self.enter(batch[: len(batch) // 2])
                yield from self.enter(batch[len(batch) // 2 :])
            return
        if rows is None or rows.is_empty():
            yield from map(self._entry, batch)
            return
        file = write_rows(self.context.store, f"_ledgers/{self.table.name}", grouped(rows))
        sizes = _count_by_delivery(rows, pl.col("_partition"))
        events = {}
        if self.table.declared.books_corrections:
            events = _count_by_delivery(rows, pl.coalesce("corrects", "_partition"))
        for delivery in batch:
            own, timed = sizes.get(delivery.key, {}), events.get(delivery.key, {})
            yield replace(
                self._entry(delivery), files=(file,) if own else (), partitions=own, events=timed
            )

    def _entry(self, delivery: Delivery) -> Entry:
        missing = [name for name in self.source.declared.types if name not in delivery.columns]
        fault = f"it has no column {', '.join(missing)}" if missing and delivery.rows else ""
        return Entry(delivery.key, self.code(delivery), arrival=self.arrival(delivery), fault=fault)

    def _ledger_rows(self, batch: list[Delivery]) -> pl.DataFrame:
        declared, zone = self.table.declared, self.context.calendar.zone
        output, problems = self._query(batch)
        rows, broken = conform(output, self.table.schema_columns, zone)
        rows = place(rows, declared, zone).with_columns(self._controls(rows, batch))
        broken |= self.table.rules.broken_by(rows)
        broken |= {f"{name}: is empty": mask for name, mask in self._missing_controls(rows).items()}
        # A delete needs its key and its version, and nothing else.
        needed = {*declared.key, *declared.group, declared.version, self._time_column}
        broken = {
            reason: mask if reason.partition(":")[0] in needed else mask & ~rows["_deleted"]
            for reason, mask in broken.items()
        }
        rows = rows.with_columns(_reason=reasons(broken))
        if problems.height:  # a full join: a bad value must not get its row filtered out unseen
            rows = rows.join(
                problems, on=ROW, how="full", coalesce=True, maintain_order="left_right"
            )
            rows = rows.with_columns(
                pl.col("_deleted").fill_null(False), _reason=pl.coalesce(PROBLEM, "_reason")
            )
        arrivals = {delivery.key: self.arrival(delivery) for delivery in batch}
        rows = self._apply_lateness(rows, batch, arrivals)
        unplaced = {key: unplaced_key(arrival) for key, arrival in arrivals.items()}
        if rows["_partition"].has_nulls():
            rows = rows.with_columns(
                pl.col("_partition").fill_null(_by_delivery(unplaced, pl.String()))
            )
        own = ["_partition", "_key", "_version", "_deleted", "_event", "_known", "_reason", "_late"]
        return rows.select(*(name for name in self.table.columns if name in rows), *ROW, *own)

    def _query(self, batch: list[Delivery]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The query's output, and the delivered rows that have a value that does not convert."""
        source, context = self.source, self.context
        text = dict.fromkeys([*source.declared.types, PROBLEM], pl.String())
        files = tuple(file for delivery in batch for file in delivery.files)
        bronze = FileSet(context.store, files, {**text, **DELIVERY_COLUMNS}).lazy().collect()
        rows = typed(bronze, source.declared, context.calendar.zone)
        output = self.table.query.run({source.name: rows.select(list(source.columns))}, context.db)
        origins = output.select(ROW)
        if origins.n_unique() < output.height or any(column.has_nulls() for column in origins):
            raise QueryFailed("it must give at most one row for each delivered row")
        return output, rows.filter(pl.col(PROBLEM).is_not_null()).select(*ROW, PROBLEM)

    @property
    def _time_column(self) -> str | None:
        history = self.table.declared.history
        return history.changed_at if history else None

    def _controls(self, rows: pl.DataFrame, batch: list[Delivery]) -> list[pl.Expr]:
        declared, zone = self.table.declared, self.context.calendar.zone
        history = declared.history

        def instants(column: str | None) -> pl.Expr:
            return pl.lit(as_instant(rows[column], zone)) if column else pl.lit(None, INSTANT)

        event = instants(self._time_column or declared.event_time or declared.partition_by)
        if history and history.snapshots:
            event = _by_delivery({d.key: d.arrived_at for d in batch}, INSTANT)
        parts = [_as_key_text(rows, name) for name in declared.group or declared.key]
        if history:  # two changes compete only if they are for the same moment
            parts.append(event.to_physical().cast(pl.String))
        key = pl.concat_str(parts, separator=_KEY_SEPARATOR) if parts else pl.lit(None, pl.String)
        deleted = pl.col(declared.deleted).fill_null(False) if declared.deleted else pl.lit(False)
        return [
            key.alias("_key"),
            (pl.col(declared.version) if declared.version else pl.lit(0, pl.Int8)).alias(
                "_version"
            ),
            deleted.alias("_deleted"),
            event.alias("_event"),
            instants(history.known_at if history else None).alias("_known"),
        ]

    def _missing_controls(self, rows: pl.DataFrame) -> dict[str, pl.Series]:
        declared = self.table.declared
        controls = {
            declared.partition_by: "_partition",
            declared.version: "_version",
            self._time_column: "_event",
            declared.history.known_at if declared.history else None: "_known",
        }
        found = {name: rows[own].is_null() for name, own in controls.items() if name}
        return {name: mask for name, mask in found.items() if mask.any()}

    def _apply_lateness(
        self, rows: pl.DataFrame, batch: list[Delivery], arrivals: dict[str, str]
    ) -> pl.DataFrame:
        declared, calendar = self.table.declared, self.context.calendar
        lateness, grid = declared.lateness, calendar.grid(declared.grain)
        if lateness is None or lateness.policy == "revise":
            return rows.with_columns(_late=pl.lit(False))
        arrived = _by_delivery({d.key: d.arrived_at for d in batch}, INSTANT)
        late = (arrived >= pl.col("_partition_end") + lateness.horizon).fill_null(False)
        if lateness.policy == "quarantine":
            reason = f"row: arrived over {format_duration(lateness.horizon)} after its partition"
            return rows.with_columns(
                _late=late, _reason=pl.when(late).then(pl.lit(reason)).otherwise("_reason")
            )
        column = str(declared.partition_by)
        kind = self.table.columns[column]
        starts = {
            key: partition_value(grid.period(arrival).start, kind, calendar.zone)
            for key, arrival in arrivals.items()
        }
        return rows.with_columns(
            pl.when(late).then(_by_delivery(starts, kind)).otherwise(column).alias(column),
            _partition=pl.when(late)
            .then(_by_delivery(arrivals, pl.String()))
            .otherwise("_partition"),
            correction=pl.when(late).then(pl.lit("late")),
            corrects=pl.when(late).then("_partition"),
            _late=pl.lit(False),
        )


def _count_by_delivery(rows: pl.DataFrame, partition: pl.Expr) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {}
    for delivery, key, count in sorted(rows.group_by("_delivery", partition).len().rows()):
        counts.setdefault(delivery, {})[key] = count
    return counts


def _by_delivery(values: Mapping[str, object], kind: pl.DataType) -> pl.Expr:
    return pl.col("_delivery").replace_strict(values, return_dtype=kind)


def _as_key_text(rows: pl.DataFrame, name: str) -> pl.Expr:
    kind, column = rows.schema[name], pl.col(name)
    if kind == pl.String:
        return column.str.replace_all(_KEY_SEPARATOR, rf"\{_KEY_SEPARATOR}", literal=True)
    return (column.to_physical() if kind.is_temporal() else column).cast(pl.String)
