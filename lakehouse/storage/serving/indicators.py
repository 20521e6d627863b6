"""`meta.indicators`: every indicator's windows, each with the thresholds that it should lie in."""

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.quoting import literal, literal_list
from lakehouse.storage.data.file_sets import FileSet, no_rows
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.tables.names import short_name
from lakehouse.tables.partitioning import period_of
from lakehouse.tables.thresholds import Thresholds
from lakehouse.tables.types import INSTANT, Columns

EARLIER: Columns = {
    "window_start": INSTANT,
    "value": pl.Float64(),
    "release": pl.Int64(),
    "replaced_at": INSTANT,
}
_NO_WINDOWS = """
    SELECT NULL::TEXT AS indicator, NULL::TEXT AS table_name, NULL::DATE AS day,
        NULL::TIMESTAMPTZ AS window_start, NULL::TIMESTAMPTZ AS window_end, NULL::DOUBLE AS value,
        NULL::DOUBLE AS lower, NULL::DOUBLE AS upper, NULL::BOOL AS in_band,
        NULL::DOUBLE AS previous_value
    WHERE false
"""


def watermark(state: TableState, zone: ZoneInfo) -> datetime | None:
    """Return the time of a table's newest event. A date counts to its end."""
    times = (version.newest_event for version in state.filled.values())
    newest = max(filter(None, times), default=None)
    header = state.header
    if newest is None or header.columns.get(header.time_column or "") != "date":
        return newest
    names_period = header.time_column == header.partition_by  # such as a week, by its Monday
    grain = header.grain if names_period else None
    return period_of(grain or "day", newest, zone).end


def indicators(release: Release) -> str:
    """Return the SQL of `meta.indicators`."""
    views = (_windows(release, name, limits) for name, limits in _thresholds(release).items())
    return " UNION ALL ".join([_NO_WINDOWS, *filter(None, views)])


def indicator_history(release: Release) -> str:
    """Return the SQL of `meta.indicator_history`, which has the values that were replaced."""
    selects = [f"SELECT NULL::TEXT AS indicator, * FROM ({no_rows(EARLIER).sql()})"]
    for name in _thresholds(release):
        selects.append(f"SELECT {literal(short_name(name))}, * FROM ({_earlier(release, name)})")
    return " UNION ALL ".join(selects)


def _thresholds(release: Release) -> dict[str, Thresholds]:
    headers = release.manifest.tables
    return {name: header.thresholds for name, header in headers.items() if header.thresholds}


def _earlier(release: Release, name: str) -> str:
    files = (version.earlier for version in release.table(name).published.values())
    return FileSet(release.store, tuple(filter(None, files)), EARLIER).sql()


def _days_behind(indicator: TableState, watched: TableState) -> set[str]:
    """Return the days with events since the indicator was built, whose windows only seem empty."""
    seen = {key.day: version.newest_event for key, version in indicator.published.items()}
    behind = set()
    for key, version in watched.filled.items():
        newest, own = version.newest_event, seen.get(key.day)
        if newest and (own is None or own < newest):
            behind.add(str(key.day))
    return behind


def _windows(release: Release, name: str, thresholds: Thresholds) -> str:
    """Return SQL for one indicator's windows, or "" if its table has no events.

    Only windows that the watermark has passed are checked. A late file is a matter of freshness.
    """
    assert release.manifest.identity is not None
    state, zone = release.table(name), ZoneInfo(release.manifest.identity.timezone)
    if (until := watermark(release.table(thresholds.table), zone)) is None:
        return ""
    behind = literal_list(_days_behind(state, release.table(thresholds.table)))
    names = "[lower(dayname(day)), day::TEXT, strftime(day, '%m-%d')]"
    is_off = " AND ".join(
        f"list_has_any({names}, {literal_list(d)}::TEXT[])" for d in thresholds.days_off
    )
    least, most, share = (
        "NULL::DOUBLE" if figure is None else f"'{figure}'::DOUBLE"
        for figure in (thresholds.lower, thresholds.upper, thresholds.anomaly)
    )
    return f"""
        SELECT {literal(short_name(name))}, {literal(thresholds.table)}, day, window_start,
            window_end, value, lower, upper,
            CASE WHEN is_checked AND coalesce(lower, upper) IS NOT NULL
                THEN value BETWEEN coalesce(lower, value) AND coalesce(upper, value) END,
            previous_value
        FROM (
            SELECT *, if(is_off, NULL, greatest({least}, usual - abs(usual) * {share})) AS lower,
                if(is_off, NULL, least({most}, usual + abs(usual) * {share})) AS upper
            FROM (
                SELECT *, CASE WHEN count(basis) OVER week >= 3
                    THEN nullif(median(basis) OVER week, 0) END AS usual
                FROM (
                    SELECT *, {is_off or "false"} AS is_off,
                        window_end <= '{until}' AND NOT is_off
                            AND NOT list_contains({behind}::DATE[], day) AS is_checked,
                        CASE WHEN is_checked THEN value END AS basis
                    FROM ({state.rows(release.store).sql()}) WHERE window_start < '{until}'
                )
                WINDOW week AS (
                    PARTITION BY local_hour ORDER BY day - DATE '1970-01-01'
                    RANGE BETWEEN 7 PRECEDING AND 1 PRECEDING
                )
            )
        )
        LEFT JOIN (
            SELECT window_start, arg_max_null(value, release) AS previous_value
            FROM ({_earlier(release, name)}) GROUP BY window_start
        ) USING (window_start)
    """
