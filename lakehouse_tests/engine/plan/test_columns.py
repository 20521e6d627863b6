"""A change to a column rebuilds exactly its readers. DuckDB, run once, says what they must hold."""

from datetime import date

import duckdb
import pytest

import lakehouse as lh
from lakehouse_tests.lakes import MAY_CHANGE, march

SOURCE = lh.Source("bronze.t", columns={"id": int, "day": date, "a": int, "b": int, "c": int})
ROWS = [(1, 1, 1, 5, 7), (2, 1, 2, 5, 3), (3, 2, 1, 4, 1)]
ALL = "abc"
# Each query, with the columns among a, b and c that it uses.
READERS = {
    "SELECT day, sum(a) AS v FROM silver.t GROUP BY 1": "a",
    "SELECT count(*) AS v FROM silver.t": "",
    "SELECT day, id FROM silver.t WHERE b > 4": "b",
    "SELECT day, count(*) AS v FROM silver.t GROUP BY day, c": "c",
    "SELECT day, count(*) AS v FROM silver.t GROUP BY day HAVING max(a) > 2": "a",
    "SELECT x.id FROM silver.t x JOIN silver.t y ON x.a = y.c": "ac",
    "SELECT x.id FROM silver.t x JOIN silver.t y USING (b)": "b",
    "SELECT id FROM silver.t NATURAL JOIN (SELECT 7 AS c)": "c",
    "SELECT id FROM silver.t ORDER BY c DESC, id LIMIT 1": "c",
    "SELECT id FROM silver.t QUALIFY rank() OVER (PARTITION BY b ORDER BY a) = 1": "ab",
    "SELECT id FROM silver.t x WHERE EXISTS (FROM range(2) r(n) WHERE n = x.a)": "a",
    "SELECT sum(id) FILTER (b = 5) AS v, list(id ORDER BY c, id)::TEXT AS w FROM silver.t": "bc",
    "SELECT id, list_sum([n + b FOR n IN [1, 2]]) AS v FROM silver.t": "b",
    "SELECT id, n FROM silver.t, range(a) r(n)": "a",
    "SELECT id, nullif(c, 7) AS v FROM silver.t": "c",
    "SELECT #4 AS v FROM silver.t": "b",
    "SELECT r AS v FROM silver.t x(p, q, r)": "a",
    "SELECT COLUMNS('^[ab]$') FROM silver.t": "ab",
    "SELECT * EXCLUDE (b) FROM silver.t": "ac",
    "SELECT * FROM silver.t": ALL,
    "SELECT id, x::TEXT AS v FROM silver.t x": ALL,
    "SELECT count(*) AS v FROM (SELECT DISTINCT * EXCLUDE (id) FROM silver.t)": ALL,
    "WITH u AS (SELECT id, a FROM silver.t) SELECT * FROM u": "a",
}
NAMES = {f"gold.r{n:02}": sql for n, sql in enumerate(READERS)}


def silver(columns="a, b, c"):
    sql = f"SELECT id, day, {columns} FROM bronze.t"
    return lh.Table("silver.t", sql=sql, inputs=[SOURCE], key="id", contract=MAY_CHANGE)


def deliver(lake, rows):
    lines = (f"{id},2011-03-0{day},{a},{b},{c}" for id, day, a, b, c in rows)
    lake.land("t/2011-03-02.csv", "id,day,a,b,c", *lines)


def readers_built(lake):
    """Build, compare each reader with DuckDB, and return the queries of those that were built."""
    built = lake.build().built
    with duckdb.connect() as db:
        db.register("given", lake.delta("silver.t"))
        db.execute("CREATE SCHEMA silver; CREATE TABLE silver.t AS FROM given")
        for name, sql in NAMES.items():
            assert sorted(lake.rows(f"FROM {name}"), key=repr) == sorted(
                db.sql(sql).fetchall(), key=repr
            ), sql
    return {sql for name, sql in NAMES.items() if name in built}


def test_changed_data_and_changed_code_rebuild_only_the_readers_of_that_column(lake_for):
    readers = [lh.Table(name, sql=sql, contract=MAY_CHANGE) for name, sql in NAMES.items()]
    lake, rows = lake_for(silver(), *readers, end="2011-03-02"), ROWS
    deliver(lake, rows)
    assert readers_built(lake) == set(READERS)
    for position, column in enumerate(ALL, start=2):  # two rows swap their values, or one changes
        edited = [list(row) for row in rows]
        edited[0][position], edited[1][position] = (
            rows[1][position] + (column == "b"),
            rows[0][position],
        )
        deliver(lake, rows := edited)
        assert readers_built(lake) == {sql for sql, used in READERS.items() if column in used}

    lake.declare(silver("a, b + 1 AS b, c"), *readers)
    planned = {NAMES[name] for name in lake.plan() if name in NAMES}
    assert planned == readers_built(lake) == {sql for sql, used in READERS.items() if "b" in used}

    lake.declare(silver("a, b + 1 AS b, c, 1 AS d"), *readers)
    everything = {
        sql for sql in READERS if "* EXC" in sql or "* FROM silver" in sql or "x::" in sql
    }
    assert readers_built(lake) == everything


def test_columns_that_swap_places_rebuild_a_reader_that_goes_by_position(lake_for):
    reader = lh.Table("gold.r", sql="SELECT id, r - s AS v FROM silver.t x(id, day, r, s)")
    lake = lake_for(silver(), reader)
    deliver(lake, ROWS[:1])
    lake.build()
    lake.declare(silver("b, a, c"), reader)
    lake.build()
    assert lake.rows("FROM gold.r") == [(1, 4)]


def test_a_function_reads_all_columns(lake_for):
    table = silver()
    reader = lh.Table("gold.r", inputs=[table], polars=lambda rows: rows.select("day", "a"))
    lake = lake_for(reader)
    deliver(lake, ROWS)
    lake.build()
    deliver(lake, [*ROWS[:2], (3, 2, 1, 4, 9)])
    assert lake.build().built["gold.r"] == march(2)


@pytest.mark.parametrize(
    "contract",
    [
        lh.Contract(
            reconcile=lh.Reconcile("silver.t", {"sum(v)": "sum(b)"}),
            severity={"reconciled": "error"},
        ),
        lh.Contract(checks={"same": "FROM gold.r WHERE v <> (SELECT sum(b) FROM silver.t)"}),
    ],
    ids=["reconcile", "sql"],
)
def test_a_column_that_only_a_check_reads_counts(lake_for, contract):
    sql = "SELECT day, sum(a) AS v FROM silver.t GROUP BY 1"
    lake = lake_for(silver(), lh.Table("gold.r", sql=sql, contract=contract))
    deliver(lake, [(1, 1, 5, 5, 0)])
    assert lake.build().passed
    deliver(lake, [(1, 1, 5, 6, 0)])
    assert lake.build().held == {"gold.r": march(1)}


def test_a_lookup_is_joined_again_only_for_a_column_that_is_used(lake_for):
    orders = lh.Source("bronze.orders", columns={"day": date, "id": int})
    sql = "SELECT o.day, id, t.a FROM bronze.orders o JOIN silver.t t USING (id)"
    lake = lake_for(silver(), orders, lh.Table("silver.joined", sql=sql))
    lake.land("orders/2011-03-01.csv", "day,id", "2011-03-01,1")
    deliver(lake, ROWS)
    lake.build()
    deliver(lake, [(1, 1, 1, 9, 9), *ROWS[1:]])
    assert "silver.joined" not in lake.build().built
    deliver(lake, [(1, 1, 8, 9, 9), *ROWS[1:]])
    lake.build()
    assert lake.value("SELECT a FROM silver.joined") == 8
