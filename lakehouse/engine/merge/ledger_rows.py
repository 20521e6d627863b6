"""Turning a query's output into ledger rows: each typed, placed, keyed and checked by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse.contracts.conform import as_instant, conform
from lakehouse.contracts.rule import Breach
from lakehouse.contracts.rules import reasons
from lakehouse.digests import row_hashes
from lakehouse.engine.compile.placement import assign_partitions, partition_value
from lakehouse.engine.compile.query import EMPTIED, ROW
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.merge.ledger import ITEM
from lakehouse.engine.merge.log_rows import ABSENT, IN_LEDGER
from lakehouse.sources.chunk import DELETE, OP, PROBLEM
from lakehouse.storage.records import Delivery
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.durations import format_duration
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import INSTANT

_KEY_SEPARATOR = "\x1f"
_OWN = ["_partition", "_key", "_version", "_deleted", "_event", "_known", "_reason", "_late"]


@dataclass(frozen=True)
class RowPreparer:
    """Prepares the rows of some deliveries for one table's ledger."""

    table: CompiledModel
    calendar: Calendar
    deliveries: Sequence[Delivery]

    def ledger_rows(self, output: pl.DataFrame) -> pl.DataFrame:
        """Return the query's output as ledger rows. Its `_problem` says what did not convert."""
        declared, zone = self.table.declared, self.calendar.zone
        rows, broken = conform(output, self.table.schema_columns, zone, declared.untyped)
        rows = assign_partitions(rows, declared, zone).with_columns(self._controls(rows))
        rows = self._with_log(rows) if self.table.reads_log else rows
        broken |= self.table.rules.broken_by(rows, "_delivery") | self._missing_controls(rows)
        # A delete needs its key and its version, and nothing else.
        key = declared.group if EMPTIED in rows else (*declared.key, *declared.group)
        needed = {*key, declared.version, self._changed_at}
        broken = {b: m if b.column in needed else m & ~rows["_deleted"] for b, m in broken.items()}
        if self.table.reads_log:  # these go by their identity alone
            broken = {breach: mask & ~rows["_is_bare"] for breach, mask in broken.items()}
        rows = self._apply_lateness(
            rows.with_columns(_reason=pl.coalesce(PROBLEM, reasons(broken)))
        )
        if rows["_partition"].has_nulls():
            unplaced = {key: str(arrival.unplaced) for key, arrival in self._arrivals.items()}
            rows = rows.with_columns(
                pl.col("_partition").fill_null(_by_delivery(unplaced, pl.String()))
            )
        own = [name for name in self.table.columns if name in rows]
        kept = [*own, *ROW, *_OWN, *(IN_LEDGER if self.table.reads_log else ())]
        if self.table.query.unnests:
            values = rows.select(*own, "_version", "_deleted", "_event", "_known", "_reason")
            return rows.select(*kept, row_hashes(values).reinterpret(signed=True).alias(ITEM))
        return rows.select(kept)

    @cached_property
    def _arrivals(self) -> dict[str, PartitionKey]:
        partitioning = self.calendar.partitioning(self.table.grain)
        return {d.key: partitioning.nearest(d.arrived_at) for d in self.deliveries}

    @property
    def _arrived_at(self) -> pl.Expr:
        return _by_delivery({d.key: d.arrived_at for d in self.deliveries}, INSTANT)

    @property
    def _changed_at(self) -> str | None:
        history = self.table.declared.history
        return history.changed_at if history else None

    def _controls(self, rows: pl.DataFrame) -> list[pl.Expr]:
        declared, history = self.table.declared, self.table.declared.history

        def instants(column: str | None) -> pl.Expr:
            return pl.lit(as_instant(rows[column], self.calendar.zone) if column else None, INSTANT)

        event = instants(self._changed_at)
        if history and not history.changed_at:
            event = pl.col("_logged_at") if self.table.reads_log else self._arrived_at
        parts = [_as_key_text(rows, name) for name in declared.group or declared.key]
        if history:  # two changes compete only if they are for the same moment
            parts.append(event.to_physical().cast(pl.String))
        key = pl.concat_str(parts, separator=_KEY_SEPARATOR) if parts else pl.lit(None, pl.String)
        deleted = pl.col(declared.deleted).fill_null(False) if declared.deleted else pl.lit(False)
        if EMPTIED in rows:
            deleted |= pl.col(EMPTIED).fill_null(False)
        version = pl.col(declared.version) if declared.version else pl.lit(0, pl.Int8)
        return [
            key.alias("_key"),
            version.alias("_version"),
            deleted.alias("_deleted"),
            event.alias("_event"),
            instants(history.known_at if history else None).alias("_known"),
        ]

    def _with_log(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Have a log's own keys and deletes take the place of the table's."""
        is_gone = pl.col("_is_change") & pl.col(ABSENT) & pl.col(PROBLEM).is_null()
        rows = rows.with_columns(_is_bare=is_gone | pl.col("_wipes"))
        is_bare = pl.col("_is_bare")
        rows = rows.with_columns(
            _deleted=pl.col("_deleted") | is_bare | pl.col(OP).eq_missing(DELETE),
            _event=pl.when(is_bare).then("_logged_at").otherwise("_event"),
        )
        if self.table.declared.history:  # two rows compete only if they are for one key and moment
            return rows
        return rows.with_columns(_key=pl.coalesce("_change_key", "_key"))

    def _missing_controls(self, rows: pl.DataFrame) -> dict[Breach, pl.Series]:
        declared = self.table.declared
        controls = {
            declared.partition_by: "_partition",
            declared.version: "_version",
            self._changed_at: "_event",
            declared.history.known_at if declared.history else None: "_known",
        }
        found = {
            Breach(name, "is empty"): rows[own].is_null() for name, own in controls.items() if name
        }
        return {breach: mask for breach, mask in found.items() if mask.any()}

    def _apply_lateness(self, rows: pl.DataFrame) -> pl.DataFrame:
        declared, calendar = self.table.declared, self.calendar
        lateness, partitioning = declared.lateness, calendar.partitioning(declared.grain)
        if lateness is None or lateness.policy == "revise":
            return rows.with_columns(_late=pl.lit(False))
        late = (self._arrived_at >= pl.col("_partition_end") + lateness.horizon).fill_null(False)
        if lateness.policy == "quarantine":
            reason = f"row: arrived over {format_duration(lateness.horizon)} after its partition"
            return rows.with_columns(
                _late=late, _reason=pl.when(late).then(pl.lit(reason)).otherwise("_reason")
            )
        column = str(declared.partition_by)
        kind = self.table.columns[column]
        starts = {
            key: partition_value(partitioning.period(arrival).start, kind, calendar.zone)
            for key, arrival in self._arrivals.items()
        }
        booked_in = _by_delivery({d: str(key) for d, key in self._arrivals.items()}, pl.String())
        return rows.with_columns(
            pl.when(late).then(_by_delivery(starts, kind)).otherwise(column).alias(column),
            _partition=pl.when(late).then(booked_in).otherwise("_partition"),
            correction=pl.when(late).then(pl.lit("late")),
            corrects=pl.when(late).then("_partition"),
            _late=pl.lit(False),
        )


def _by_delivery(values: Mapping[str, object], kind: pl.DataType) -> pl.Expr:
    return pl.col("_delivery").replace_strict(values, return_dtype=kind)


def _as_key_text(rows: pl.DataFrame, name: str) -> pl.Expr:
    kind, column = rows.schema[name], pl.col(name)
    if kind == pl.String:
        return column.str.replace_all(_KEY_SEPARATOR, rf"\{_KEY_SEPARATOR}", literal=True)
    return (column.to_physical() if kind.is_temporal() else column).cast(pl.String)
