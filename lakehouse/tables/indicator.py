"""An indicator: one figure for each hour or day of a table. It is itself a table."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, Self

import pandera.polars as pa

from lakehouse.errors import DeclarationError
from lakehouse.quoting import identifier, qualified
from lakehouse.tables.contract import Contract
from lakehouse.tables.faults import fault_of, makes_declaration
from lakehouse.tables.names import INDICATORS
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.thresholds import Thresholds

_SCHEMA = pa.DataFrameSchema(
    {
        "day": pa.Column(date),
        "window_start": pa.Column(datetime),
        "window_end": pa.Column(datetime),
        "local_hour": pa.Column(int),
        "value": pa.Column(float, nullable=True),
    }
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Indicator(Table):
    """The table that `indicator` declares. `aggregate` is the SQL of its value."""

    aggregate: str
    limits: Thresholds
    empty: str

    @property
    def thresholds(self) -> Thresholds:
        return self.limits

    def of(self, table: Table | Source) -> Self:
        """Return it with the query for its table, whose grain is now known."""
        _check_table(self.name, table)
        sql = _query(table, self.aggregate, self.limits.window, self.empty)
        return self if sql == self.sql else self.changed(sql=sql)


@makes_declaration
def indicator(
    name: str,
    table: Table,
    value: str,
    *,
    window: Literal["hour", "day"] = "day",
    empty: Literal["zero", "gap"] = "zero",
    bounds: tuple[float | None, float | None] = (None, None),
    anomaly: float | None = None,
    description: str = "",
    renamed_from: str | None = None,
) -> Table:
    """Declare a time series for `meta.indicators`. List it among the project's tables.

    Args:
        name: In lower-case letters, digits and underscores.
        table: One with daily or hourly partitions.
        value: A SQL aggregate over a window's rows, such as "count(*)".
        window: By the table's event time.
        empty: What a window with no rows counts as.
        bounds: The least and the most that it should be.
        anomaly: The share by which it may differ from the median of the same window on the seven
            days before.
        description: By default, made from `value`.
        renamed_from: The name that it is published under, such as "indicator.old".
    """
    full = f"{INDICATORS}.{name}"
    if fault := fault_of(table):
        raise fault
    _check_table(full, table)
    if window not in ("hour", "day") or empty not in ("zero", "gap"):
        raise DeclarationError(full, "window is 'hour' or 'day', and empty is 'zero' or 'gap'.")
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise DeclarationError(full, "give bounds as (least, most), with None for no bound.")
    return Indicator(
        full,
        schema=_SCHEMA,
        inputs=[table],
        sql=_query(table, value, window, empty),
        aggregate=value,
        empty=empty,
        limits=Thresholds(window, *bounds, anomaly),
        description=description or f"{value} of {table.name}, by the {window}.",
        contract=Contract(owner=table.contract.owner, volume=None, compatibility=None),
        renamed_from=renamed_from,
    )


def _check_table(name: str, table: object) -> None:
    if not isinstance(table, Table) or not (table.awaits_grain or table.grain in ("hour", "day")):
        raise DeclarationError(name, "give it a Table that has daily or hourly partitions.")


def _query(table: Table | Source, value: str, window: str, empty: str) -> str:
    day = f"{identifier(str(table.partition_by))}::DATE"
    time = identifier(str(table.time_column))
    if window == "hour":
        start = f"date_trunc('hour', {time})"
        windows = "unnest(range(starts_at, ends_at, INTERVAL 1 HOUR))"
        end = "window_start + INTERVAL 1 HOUR"
    else:
        start, windows, end = f"{day}::TIMESTAMPTZ", "starts_at", "ends_at"
    figure = "CASE WHEN isfinite(_value) THEN _value END"
    if empty == "zero":
        figure = "CASE WHEN _value IS NULL THEN 0 WHEN isfinite(_value) THEN _value END"
    return f"""
        WITH _windows AS (
            SELECT day, {windows} AS window_start, ends_at FROM partitions
        ), _measured AS (
            SELECT {day} AS _day, {start} AS _start, ({value})::DOUBLE AS _value
            FROM {qualified(table.name)}
            GROUP BY 1, 2
        )
        SELECT
            day,
            window_start,
            {end} AS window_end,
            hour(window_start) AS local_hour,
            {figure} AS value
        FROM _windows LEFT JOIN _measured ON _day = day AND _start = window_start
    """
