"""SQL whose result depends on the order of rows is made repeatable, or is named in a note."""

from datetime import date
from functools import partial
from random import Random

import polars as pl
import pytest

from lakehouse.engine.compile.sql_query import run_sql
from lakehouse.operations.verify import verify
from lakehouse.storage.io.connection import Connection
from lakehouse_tests.lakes import schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

SILVER = orders(key="id")
BY_DAY = f"SELECT day, ({{}})::TEXT AS total FROM {ORDERS} GROUP BY day"
EACH_ROW = f"SELECT day, id || ({{}})::TEXT AS total FROM {ORDERS}"
PICKED = "SELECT day, id AS total FROM ({})"
REPEATABLE = [
    BY_DAY.format("first(id)"),
    BY_DAY.format("list(id)"),
    BY_DAY.format("list(DISTINCT id)"),
    BY_DAY.format("string_agg(id, ',' ORDER BY amount)"),
    BY_DAY.format("arg_max(id, amount)"),
    BY_DAY.format("mode(id)"),
    BY_DAY.format("sum(1 / (id::INT + 0.1::DOUBLE))"),
    BY_DAY.format("stddev(id::INT / 7)"),
    EACH_ROW.format("row_number() OVER (PARTITION BY day ORDER BY amount)"),
    EACH_ROW.format("row_number() OVER ()"),
    EACH_ROW.format("lag(id, 1, '') OVER (ORDER BY amount)"),
    EACH_ROW.format("sum(amount) OVER (ORDER BY day ROWS 2 PRECEDING)"),
    EACH_ROW.format("last_value(id) OVER (ORDER BY amount)"),
    EACH_ROW.format("list(id) OVER (PARTITION BY amount)"),
    EACH_ROW.format("sum(id::INT / 7) OVER (PARTITION BY day)"),
    EACH_ROW.format("row_number() OVER (ORDER BY count(*))") + " GROUP BY day, id",
    f"SELECT day, id AS total FROM {ORDERS} LIMIT 3",
    PICKED.format(f"FROM {ORDERS} ORDER BY amount LIMIT 3"),
    PICKED.format(f"SELECT DISTINCT ON (amount) * FROM {ORDERS}"),
    PICKED.format(f"FROM {ORDERS} QUALIFY row_number() OVER (PARTITION BY amount) = 1"),
    PICKED.format(
        f"SELECT day, id, row_number() OVER (ORDER BY day) AS n FROM {ORDERS} QUALIFY n < 3"
    ),
    EACH_ROW.format("sum(amount ORDER BY amount) OVER (ORDER BY day ROWS 2 PRECEDING)"),
    EACH_ROW.format("first_value(id ORDER BY amount) OVER (ORDER BY day ROWS 2 PRECEDING)"),
    PICKED.format(f"FROM {ORDERS} ORDER BY COLUMNS('amount') LIMIT 3"),
    PICKED.format(f"SELECT day, id FROM {ORDERS} UNION SELECT day, 'x' FROM {ORDERS} LIMIT 3"),
    PICKED.format(
        f"SELECT day, id FROM {ORDERS} UNION SELECT day, 'x' FROM {ORDERS} ORDER BY day LIMIT 3"
    ),
]
# SQL or DuckDB's manual says what each of these gives, so the added order must not show.
DEFINED = {
    "rank ignores its frame": EACH_ROW.format("rank() OVER (ORDER BY amount ROWS 2 PRECEDING)"),
    "a shared window": (
        EACH_ROW.format("cume_dist() OVER w") + " WINDOW w AS (ORDER BY amount ROWS CURRENT ROW)"
    ),
    "peers are excluded": EACH_ROW.format(
        "count(*) OVER (ORDER BY amount ROWS UNBOUNDED PRECEDING EXCLUDE GROUP)"
    ),
    "all columns are from one row": BY_DAY.format(
        f"SELECT count(*) FROM {ORDERS} NATURAL JOIN (SELECT any_value(COLUMNS('^(id|amount)$')) "
        f"FROM {ORDERS} WHERE (id < '3') = (amount > 0))"
    ),
    "a list of values": BY_DAY.format("SELECT list(n) FROM (VALUES (3), (1), (2)) t(n)"),
    "a fallback": BY_DAY.format("SELECT 'preferred' UNION ALL SELECT 'default' LIMIT 1"),
}
WARNED = {
    EACH_ROW.format("fill(amount) OVER (ORDER BY amount)"): "ties in fill()",
    BY_DAY.format("id.first()"): "first()",
    BY_DAY.format("json_group_array(id)"): "json_group_array()",
    f"SELECT a.day, b.id AS total FROM {ORDERS} a POSITIONAL JOIN {ORDERS} b": "a POSITIONAL join",
    EACH_ROW.format("first_value(id) OVER (ORDER BY amount ROWS 2 PRECEDING EXCLUDE GROUP)"): (
        "ties in first_value()"
    ),
    EACH_ROW.format("sum(amount / 7) OVER (ORDER BY placed)"): "sum() of floats over a window",
    f"SELECT day, first(id) AS total FROM (FROM {ORDERS} ORDER BY amount) GROUP BY day": "first()",
    BY_DAY.format("geomean(amount + 1)"): "a function that takes the avg of floats",
}


def text_table(name, sql):
    return totals(name, SILVER, sql, schema=schema(day=date, total=str))


@pytest.fixture
def compiled(lake_for):
    def compile_all(queries):
        tables = {sql: text_table(f"gold.t{n}", sql) for n, sql in enumerate(queries)}
        found = lake_for(*tables.values()).workspace.tables
        return {sql: found[table.name] for sql, table in tables.items()}

    return compile_all


def results(run):
    """The distinct results of a query over the same rows in five orders."""
    random = Random(1)
    rows = [(date(2011, 3, 1 + n % 2), str(n), None, random.randrange(3)) for n in range(60)]
    shuffled = (random.sample(rows, len(rows)) for _ in range(5))
    columns = {"day": pl.Date, "id": pl.String, "placed": pl.Datetime, "amount": pl.Int64}
    frames = (pl.DataFrame(each, schema=columns, orient="row") for each in shuffled)
    with Connection("UTC") as db:
        return {tuple(sorted(run({ORDERS: frame}, db).rows())) for frame in frames}


def test_the_order_of_rows_changes_nothing(compiled):
    found = {sql: (len(results(t.query.run)), t.notes) for sql, t in compiled(REPEATABLE).items()}
    assert found == {sql: (1, []) for sql in REPEATABLE}


def test_a_defined_result_is_left_as_it_is(compiled):
    tables = compiled(DEFINED.values())
    changed = [
        name
        for name, sql in DEFINED.items()
        if results(tables[sql].query.run) != results(partial(run_sql, sql))
    ]
    assert changed == []


def test_what_cannot_be_settled_is_named(compiled):
    for sql, table in compiled(WARNED).items():
        assert f"the order of rows decides {WARNED[sql]}." in table.notes[0]


def test_settling_keeps_what_the_sql_does_say(lake_for):
    queries = {
        "gold.aligned": BY_DAY.format("list_zip(list(id), list(amount))"),
        "gold.peers": (
            f"SELECT DISTINCT day, last_value(id) OVER (ORDER BY day) AS total FROM {ORDERS}"
        ),
        "gold.listed": BY_DAY.format("SELECT list(n) FROM unnest([3, 1, 2]) AS t(n)"),
    }
    lake = lake_for(*(text_table(name, sql) for name, sql in queries.items()))
    send(lake, 1, order("b", 1, 1), order("a", 1, 2))
    lake.build()

    found = [lake.value(f"SELECT total FROM {name}") for name in queries]
    assert found == ["[(a, 2), (b, 1)]", "b", "[3, 1, 2]"]


def test_verify_skips_a_partition_that_differs_by_the_order_of_rows(lake_for):
    sql = f"SELECT day, first(id) AS total FROM (FROM {ORDERS} ORDER BY amount) GROUP BY day"
    lake = lake_for(text_table("gold.t", sql))
    send(lake, 2, order("a", 1), order("b", 1), order("c", 2))
    assert "decides first()" in lake.build().notes[0]
    path = lake.home / "lake" / lake.files("gold.t")["2011-03-01"][0].path
    rows = pl.read_parquet(path.read_bytes())  # as if the tie had gone the other way
    rows.with_columns(pl.col("total").replace({"a": "b", "b": "a"})).write_parquet(path)

    found = verify(lake.workspace, lake.scope(), None, 0)
    assert (found.passed, found.skipped) == (True, {"gold.t": 1})
