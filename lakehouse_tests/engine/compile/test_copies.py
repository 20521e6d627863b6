"""A query whose copied columns go round DuckDB gives what DuckDB gives alone."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lakehouse.engine.compile.copies import by_position, run_with_copies
from lakehouse.engine.compile.parsing import read_syntax
from lakehouse.engine.compile.syntax import DeclaredSql
from lakehouse.storage.io.connection import Connection

ROWS = pl.DataFrame(
    {
        "Id": ["x", "y", "x", "x", None],
        "n": [3, None, 1, 2, 5],
        "price": pl.Series([Decimal("1.50")] * 5, dtype=pl.Decimal(9, 2)),
        "day": [date(2011, 7, 1)] * 5,
        "seen": [datetime(2011, 7, 1, 23, 30, tzinfo=UTC)] * 5,
        "zero": [0.0, -0.0, 0.0, float("nan"), -float("nan")],
        "clock": [time(9)] * 5,
        "_delivery": ["b", "b", "b", "a", "a"],
        "_line": [2, 3, 7, 2, 4],
    }
)
OVER = "OVER (PARTITION BY _delivery, id ORDER BY _line"


def syntax(sql):
    return read_syntax(DeclaredSql("silver.t", sql, ["bronze.s"], [], [], True, False, True))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, n, price, day, seen, clock FROM bronze.s",
        "SELECT n AS id, id AS n, seen::DATE AS day, day AS was FROM bronze.s",
        "SELECT n + 1 AS more, more AS again, n FROM bronze.s WHERE n > 1 ORDER BY n DESC",
        "SELECT s.n, id FROM bronze.s WHERE false",
        f"SELECT id, row_number() {OVER} DESC) AS place, n FROM bronze.s",
        f"SELECT row_number() {OVER}) AS place FROM bronze.s",
        f"SELECT row_number() {OVER}) AS place FROM bronze.s WHERE n <> 3",
        f"SELECT row_number() {OVER}) AS place FROM bronze.s QUALIFY place = 2",
        f"SELECT n % 2 AS id, row_number() {OVER}) AS place FROM bronze.s",
        "SELECT n % 2 AS odd, row_number() OVER (PARTITION BY _delivery, odd ORDER BY _line) AS a,"
        " row_number() OVER (PARTITION BY _delivery, price, seen, zero ORDER BY _line) AS b"
        " FROM bronze.s",
        f"SELECT sum(n) {OVER} ROWS 1 PRECEDING) AS total, n FROM bronze.s QUALIFY total > 2",
    ],
)
def test_the_rows_and_types_are_duckdbs(sql):
    found = syntax(sql)
    with Connection("Europe/London") as db:
        db.rows("CREATE SCHEMA bronze")
        db.duckdb.register("given", ROWS)
        db.rows("CREATE VIEW bronze.s AS FROM given")
        expected = db.frame(found.runnable).with_columns(pl.col("_delivery").cast(pl.String))
        db.duckdb.register("given", by_position(ROWS))
        db.rows("CREATE OR REPLACE VIEW bronze.s AS FROM given")
        rows = run_with_copies(db, found.runnable, {}, found.copies, ROWS)

    assert_frame_equal(rows, expected, check_row_order=False)


@pytest.mark.parametrize(
    "columns",
    [
        "*",
        "n, _line AS line",
        "n, upper(_delivery) AS name",
        "to_json(s) AS whole",
        f"sum(n) {OVER} RANGE 1 PRECEDING) AS near",
        f"sum(_line) {OVER}) AS lines",
        "sum(n) OVER (PARTITION BY _delivery, _line // 2) AS pairs",
    ],
)
def test_a_query_that_can_see_an_origins_value_is_run_as_it_is(columns):
    assert syntax(f"SELECT {columns} FROM bronze.s").copies is None


def test_rows_out_of_order_are_not_numbered():
    assert by_position(ROWS.reverse()) is None
    assert by_position(ROWS[[0, 3, 1]]) is None


def test_rows_are_numbered_without_duckdbs_sort():
    found = syntax(f"SELECT Id, row_number() {OVER}) AS place FROM bronze.s").copies

    assert found.numbered == {"place": ["_delivery", "id"]}
