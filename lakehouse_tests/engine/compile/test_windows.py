"""The windows that everyday SQL needs, as `plan --explain` gives them."""

from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.reporting.windows import explain_windows
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.partitioning import Period
from lakehouse_tests.lakes import march, schema
from lakehouse_tests.orders import ORDERS, SOURCE, order, orders, send, totals

SILVER = orders(key="id")
SAME, ALL = "the same period", "all of it"
DAILY = f"(SELECT day, sum(amount) AS n FROM {ORDERS} GROUP BY 1)"


def over(window):
    return f"SELECT day, (sum(n) OVER ({window}))::BIGINT AS total FROM {DAILY}"


def joined(condition, kind=""):
    return (
        f"SELECT a.day, count(*) AS total FROM {ORDERS} a {kind} JOIN {ORDERS} b ON {condition} "
        "GROUP BY 1"
    )


def back(amount):
    return f"from {amount} before its start to its end"


WINDOWS = {
    f"SELECT day, n AS total FROM {DAILY} WHERE n > 1": SAME,
    f"SELECT placed::DATE AS day, count(*) AS total FROM {ORDERS} GROUP BY ALL": SAME,
    f"SELECT day, count(*) AS total FROM {ORDERS} GROUP BY day, ROLLUP (id)": SAME,
    f"SELECT DISTINCT ON (day) day, amount AS total FROM {ORDERS} ORDER BY day, amount": SAME,
    f"SELECT day, 1 AS total FROM {ORDERS} EXCEPT SELECT day, amount FROM {ORDERS}": SAME,
    f"SELECT day, amount AS total FROM {ORDERS} a "
    f"WHERE amount > (SELECT avg(amount) FROM {ORDERS} b WHERE b.day = a.day)": SAME,
    over("PARTITION BY day"): SAME,
    joined("a.day = b.day", "LEFT"): SAME,
    over("ORDER BY day RANGE INTERVAL 6 DAYS PRECEDING"): back("6 days"),
    over("ORDER BY day DESC RANGE INTERVAL 2 DAYS PRECEDING"): (
        "from its start to 2 days after its end"
    ),
    over("ORDER BY day"): "from the calendar's start to its end",
    over("PARTITION BY date_trunc('month', day) ORDER BY day"): (
        "from the start of its month to its end"
    ),
    over("PARTITION BY year(day), month(day) ORDER BY day"): (
        "from the start of its month to its end"
    ),
    over("PARTITION BY date_trunc('week', day)"): (
        "from the start of its week to the end of its week"
    ),
    joined("b.day BETWEEN a.day - 2 AND a.day"): back("2 days"),
    joined("a.day - b.day BETWEEN 0 AND 2"): back("2 days"),
    joined("b.placed BETWEEN a.placed - INTERVAL 30 MINUTES AND a.placed"): back("1 day"),
    joined("b.day = a.day - 7", "LEFT"): (
        "from 7 days before its start to 7 days before its end, and from its start to its end"
    ),
    f"SELECT day + 3 AS day, n AS total FROM {DAILY}": (
        "from 3 days before its start to 3 days before its end"
    ),
    f"SELECT (placed AT TIME ZONE 'Asia/Tokyo')::DATE AS day, amount AS total FROM {ORDERS}": (
        back("1 day")
    ),
    f"SELECT day, lag(n, 1, 0) OVER (ORDER BY day) AS total FROM {DAILY}": (
        "from the calendar's start to its end"
    ),
    over("PARTITION BY isoyear(day), week(day) ORDER BY day"): (
        "from the start of its week to its end"
    ),
    over("PARTITION BY strftime(day, '%b %Y') ORDER BY day"): (
        "from the start of its month to its end"
    ),
    f"SELECT day, (sum(n) OVER (PARTITION BY y, m ORDER BY day))::BIGINT AS total "
    f"FROM (SELECT *, year(day) AS y, month(day) AS m FROM {DAILY})": (
        "from the start of its month to its end"
    ),
    f"SELECT make_date(y, m, 1) AS day, count(*) AS total "
    f"FROM (SELECT year(day) AS y, month(day) AS m FROM {ORDERS}) GROUP BY y, m": (
        "parts of the time from its start to the end of its month"
    ),
    f"SELECT min(day) AS day, count(*) AS total FROM {ORDERS} GROUP BY date_trunc('week', day)": (
        "from the start of its week to the end of its week"
    ),
    f"SELECT min(placed)::DATE AS day, count(*) AS total FROM {ORDERS} GROUP BY day": SAME,
    f"SELECT strftime(placed, '%Y-%m-%d')::DATE AS day, amount AS total FROM {ORDERS}": SAME,
    f"SELECT time_bucket(INTERVAL 1 WEEK, day, DATE '2011-01-02') AS day, n AS total "
    f"FROM {DAILY}": "from its start to 8 days after its end",
    joined("a.placed - b.placed BETWEEN INTERVAL 0 DAYS AND INTERVAL 30 MINUTES"): back("1 day"),
    joined("b.placed <= a.placed AND a.placed - b.placed < INTERVAL 7 DAYS"): back("8 days"),
    joined("b.placed <= a.placed AND date_diff('minute', b.placed, a.placed) < 30"): back("1 day"),
    joined("b.placed <= a.placed AND epoch(a.placed) - epoch(b.placed) < 1800"): back("1 day"),
    joined("date_diff('day', b.placed, a.placed) BETWEEN 0 AND 2"): back("2 days"),
    f"SELECT day, n AS total FROM {DAILY} WHERE day NOT IN (SELECT day + 1 FROM {ORDERS})": (
        back("1 day")
    ),
    f"SELECT day, count(*) OVER (ORDER BY placed RANGE INTERVAL 1 HOUR PRECEDING) AS total "
    f"FROM (FROM {ORDERS} UNION ALL FROM {ORDERS})": back("1 day"),
    f"SELECT day, n AS total FROM {DAILY} "
    f"WHERE day NOT IN (SELECT nullif(day, DATE '2011-03-05') FROM {ORDERS})": ALL,
    f"SELECT min(day) FILTER (amount > 1) AS day, count(*) AS total "
    f"FROM {ORDERS} GROUP BY day": ALL,
    over("PARTITION BY strftime(day, '%Y%-m%-d')"): ALL,
    over(""): ALL,
    over("PARTITION BY month(day)"): ALL,
    joined("a.id = b.id"): ALL,
    f"SELECT day, amount AS total FROM {ORDERS} ORDER BY amount LIMIT 3": ALL,
    f"SELECT min(day) AS day, count(*) AS total FROM {ORDERS} GROUP BY id": ALL,
    f"SELECT day + amount::INT AS day, amount AS total FROM {ORDERS}": ALL,
}


def explained(lake):
    (found,) = explain_windows([lake.workspace.tables["gold.t"]], {ORDERS: "day"})
    return found


def test_each_shape_reads_only_the_partitions_that_can_change_it(lake_for):
    tables = [totals(f"gold.t{n}", SILVER, sql) for n, sql in enumerate(WINDOWS)]
    compiled = lake_for(*tables).workspace.tables

    found = {t.sql: compiled[t.name].windows.inputs[0].shape.description for t in tables}
    assert found == WINDOWS


# Each moment near a change of the clocks is tried against the rows that DuckDB makes of it.
SHIFTED = "SELECT {} AS t, ts AS source FROM silver.moments"
PAIRED = "SELECT a.ts AS t, b.ts AS source FROM silver.moments a, silver.moments b WHERE {}"
CLOCK_CHANGES = {
    "days counted from a skipped midnight": (
        ("America/Sao_Paulo", "2018-11-04T03:00Z"),
        PAIRED.format("date_diff('day', a.ts, b.ts) = 1"),
    ),
    "an hour that is half an hour long": (
        ("Australia/Lord_Howe", "2011-04-02T15:00Z"),
        SHIFTED.format("date_trunc('hour', ts)"),
    ),
    "a change at one minute past midnight": (
        ("America/St_Johns", "2010-11-07T02:31Z"),
        SHIFTED.format("ts + INTERVAL 1 DAY"),
    ),
    "a difference of a day that has 23 hours": (
        ("Europe/London", "2011-03-27T01:00Z"),
        PAIRED.format("a.ts - b.ts = INTERVAL 1 DAY"),
    ),
    "days and hours added at once": (
        ("Europe/London", "2011-10-30T01:00Z"),
        SHIFTED.format("ts + INTERVAL '1 day 6 hours'"),
    ),
    "a bucket of 25 hours": (
        ("Europe/London", "2011-10-30T01:00Z"),
        SHIFTED.format("time_bucket(INTERVAL 1 DAY, ts, 'Europe/London')"),
    ),
}


@pytest.mark.parametrize(("change", "sql"), CLOCK_CHANGES.values(), ids=CLOCK_CHANGES)
def test_a_window_holds_its_rows_when_the_clocks_change(lake_for, change, sql):
    zone, at, step = ZoneInfo(change[0]), datetime.fromisoformat(change[1]), timedelta(minutes=30)
    hourly = {"grain": "hour", "inputs": [SOURCE], "partition_by": "ts"}
    moments = lh.Table(
        "silver.moments",
        schema=schema(ts=datetime),
        sql="SELECT placed AS ts FROM bronze.orders",
        **hourly,
    )
    options = hourly | {"inputs": [moments], "partition_by": "t"}
    table = lh.Table("gold.t", schema=schema(t=datetime, source=datetime), sql=sql, **options)
    compiled = lake_for(table, timezone=zone.key).workspace.tables["gold.t"]
    times = pl.DataFrame({"ts": [at.replace(minute=0) + n * step for n in range(-110, 110)]})
    with Connection(zone.key) as db:
        rows = compiled.query.run({"silver.moments": times}, db)
    (window,) = compiled.windows.inputs

    @cache
    def read_for(start):
        return window.periods(Period(start, start + step), zone)

    pairs = rows.select(pl.all().dt.convert_time_zone("UTC")).rows()
    assert not window.shape.is_whole
    assert [(t, s) for t, s in pairs if not any(p.start <= s < p.end for p in read_for(t))] == []


def test_truncating_to_the_hour_leaves_the_rest_of_a_query_as_typed(lake_for):
    day = "time_bucket(INTERVAL 1 DAY, date_trunc('hour', placed), 'Europe/London')::DATE"
    lake = lake_for(totals("gold.t", SILVER, f"SELECT {day} AS day, amount AS total FROM {ORDERS}"))
    send(lake, 2, order("a", 2, 5))
    lake.build()

    assert lake.rows("FROM gold.t") == [(date(2011, 3, 2), 5)]


def test_a_whole_read_is_explained_with_its_clause(lake_for):
    sql = f"SELECT day, rank() OVER (PARTITION BY id ORDER BY amount) AS total FROM {ORDERS}"
    found = explained(lake_for(totals("gold.t", SILVER, sql)))

    assert (found.window, found.because) == (
        ALL,
        ("rank() OVER (PARTITION BY id ORDER BY amount)",),
    )
    assert "within a fixed interval of the result's day" in found.advice


def test_plan_explains_the_windows(shop):
    shop.trade(1)
    ran = shop.cli("plan", "--explain")

    assert (
        "Each day of gold.product_demand_7d reads silver.sales_lines: "
        "from 6 days before its start to its end\n"
        "  because: partitions.day - 6 <= day"
    ) in ran.out
    listed = shop.cli("plan", "--explain", "--json").json["windows"]
    assert {"gold.daily_revenue": SAME}.items() <= {w["table"]: w["window"] for w in listed}.items()


@pytest.mark.parametrize(
    ("read", "expected", "is_noted"),
    [
        (SILVER, [1, 11, 111, 1111], False),
        (lh.trailing(SILVER, days=2), [1, 11, 111, 1111], True),
        (lh.trailing(SILVER, days=2, assume=True), [1, 11, 110, 1100], False),
        (lh.whole(SILVER), [1, 11, 111, 1111], False),
    ],
)
def test_a_declared_window_is_widened_unless_it_is_assumed(lake_for, read, expected, is_noted):
    lake = lake_for(totals("gold.t", read, over("ORDER BY day")))
    send(lake, 4, *(order(day, day, 10 ** (day - 1)) for day in (1, 2, 3, 4)))
    notes = lake.build().notes

    assert [total for (total,) in lake.rows("SELECT total FROM gold.t ORDER BY day")] == expected
    assert any("needs more of silver.orders" in note for note in notes) == is_noted


def test_a_table_that_reads_everything_rewrites_only_what_changed(lake_for, file_each):
    sql = f"SELECT min(day) AS day, sum(amount) AS total FROM {ORDERS} GROUP BY amount"
    firsts = totals("gold.t", SILVER, sql)
    lake = lake_for(totals("gold.u", firsts, "FROM gold.t"))
    send(lake, 3, order("a", 1, 1), order("b", 2, 2), order("c", 3, 3))
    lake.build()
    before = lake.files("gold.t")
    send(lake, 5, order("d", 5, 2))

    assert lake.build().built["gold.u"] == march(2)
    assert [key for key, files in lake.files("gold.t").items() if files != before[key]] == [
        *march(2)
    ]


def test_a_polars_function_sees_exactly_its_window_in_any_batch(lake_for):
    def share(rows):
        return (
            rows.group_by("day")
            .agg(n=pl.len())
            .select("day", total=pl.col("n").sum().cast(pl.Int64))
        )

    read = lh.trailing(SILVER, days=2)
    lake = lake_for(
        lh.Table("gold.t", schema=schema(day=date, total=int), inputs=[read], polars=share)
    )
    send(lake, 3, *(order(f"{day}-{n}", day) for day in (1, 2, 3) for n in range(day)))
    lake.build()

    assert lake.rows("SELECT total FROM gold.t ORDER BY day") == [(1,), (3,), (5,)]


def test_a_shift_across_a_day_that_never_happened(lake_for):
    sql = f"SELECT (placed + INTERVAL 1 DAY)::DATE AS day, amount AS total FROM {ORDERS}"
    calendar = {"start": "2011-12-27", "end": "2012-01-02", "timezone": "Pacific/Apia"}
    lake = lake_for(totals("gold.t", SILVER, sql), **calendar)
    send(lake, "2011-12-31", *(order(day, f"2011-12-{day} 12:00", day) for day in (28, 29, 31)))
    for day in (date(2011, 12, 29), date(2011, 12, 31), date(2012, 1, 1)):
        lake.build(ORDERS, "bronze.orders")
        lake.build("gold.t", days=(day, day))

    assert lake.rows("FROM gold.t ORDER BY ALL") == lake.rows(f"{sql} ORDER BY ALL")
