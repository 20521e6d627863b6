"""A join does not read its other side again for every few partitions."""

from datetime import date, timedelta

import duckdb
import pytest

import lakehouse as lh
from lakehouse.engine.compile.sql_query import SqlQuery
from lakehouse_tests.lakes import schema

DAYS = [date(2011, 3, 1) + timedelta(days=n) for n in range(60)]
COLUMNS = {"day": date, "id": int}
JOINS = {
    "a long window": "silver.facts AS b ON a.id = b.id AND b.day BETWEEN a.day - 30 AND a.day",
    "a large dimension": "silver.dimension AS b ON a.id = b.id",
}


def silver(name, **options):
    source, sql = lh.Source(f"bronze.{name}", columns=COLUMNS), f"SELECT day, id FROM bronze.{name}"
    return lh.Table(f"silver.{name}", schema=schema(**COLUMNS), inputs=[source], sql=sql, **options)


@pytest.mark.parametrize("join", JOINS)
def test_a_batch_is_as_long_as_what_it_shares_with_the_next(lake_for, monkeypatch, join):
    tables = [silver("facts"), silver("dimension", grain=None)]
    sql = f"SELECT a.day, count(*) AS n FROM silver.facts AS a JOIN {JOINS[join]} GROUP BY ALL"
    inputs = [table for table in tables if table.name in sql]
    pairs = lh.Table("gold.pairs", schema=schema(day=date, n=int), inputs=inputs, sql=sql)
    lake, db = lake_for(*tables, pairs, end=DAYS[-1]), duckdb.connect()
    db.execute("CREATE SCHEMA silver")
    for name, days in {"facts": DAYS, "dimension": DAYS[:30]}.items():
        path = lake.land(
            f"{name}/all.csv", "day,id", *(f"{d},{n}" for d in days for n in range(50))
        )
        db.execute(f"CREATE TABLE silver.{name} AS FROM '{path}'")
    lake.build("+silver.*")
    runs, stream = [], SqlQuery.stream
    monkeypatch.setattr(SqlQuery, "stream", lambda *given: runs.append(1) or stream(*given))
    lake.configure(memory=600_000)  # a batch is about three days

    assert lake.build("gold.pairs").passed
    assert lake.rows("FROM gold.pairs ORDER BY day") == db.sql(f"{sql} ORDER BY 1").fetchall()
    assert 2 <= len(runs) <= 6
