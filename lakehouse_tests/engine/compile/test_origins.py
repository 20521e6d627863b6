"""A query on a source runs as it was written, with each row's origin carried through it."""

from datetime import date

import pytest

import lakehouse as lh
from lakehouse_tests.lakes import schema
from lakehouse_tests.orders import SOURCE, order, send

DAY = "date_add(placed::DATE, 1) AS day"


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT {DAY}, amount AS n, FROM bronze.orders; -- done",
        f"FROM bronze.orders SELECT {DAY}, (id IS DISTINCT FROM 'from')::INT * 2 AS n -- done",
        f"WITH a AS (SELECT {DAY}, (SELECT 2) AS n FROM bronze.orders) SELECT a.day, n FROM a",
        "SELECT time_bucket(INTERVAL 1 DAY, placed + INTERVAL 1 DAY, 'UTC')::DATE AS day,"
        " amount AS n FROM (FROM bronze.orders) ORDER BY 1",
    ],
)
def test_its_functions_and_layout_are_left_alone(lake_for, sql):
    lake = lake_for(lh.Table("silver.t", schema=schema(day=date, n=int), inputs=[SOURCE], sql=sql))
    send(lake, 1, order("a", 1, 2))
    lake.build()

    assert lake.rows("FROM silver.t") == [(date(2011, 3, 2), 2)]
