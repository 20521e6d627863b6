"""Sales from a topic or from a database's log, as checked silver and a total for each day."""

import os
from datetime import datetime

import pandera.polars as pa
import polars as pl

import lakehouse as lh

MONEY = pl.Decimal(18, 2)
COLUMNS = {"id": int, "sold": datetime, "customer": int, "country": str, "price": MONEY}
if "KAFKA" in os.environ:
    log, key = {"kafka": lh.Kafka(servers_env="KAFKA", topic=os.environ["TOPIC"])}, ()
else:
    log, key = {"changes": lh.Changes(url_env="SHOP", table="sales")}, "id"

tables = [
    lh.Source("bronze.sales", columns=COLUMNS, **log),
    lh.Table(
        "silver.sales",
        sql="SELECT sold::DATE AS day, id, customer, country, price FROM bronze.sales",
        key=key,
        partition_by="day",
        schema=pa.DataFrameSchema(
            {
                "day": pa.Column(pl.Date),
                "id": pa.Column(int, pa.Check.ge(0)),
                "customer": pa.Column(int),
                "country": pa.Column(str, pa.Check.str_length(2, 2)),
                "price": pa.Column(MONEY, pa.Check.ge(0)),
            }
        ),
    ),
    lh.Table(
        "gold.days",
        sql="SELECT day, count(*) AS sales, sum(price) AS revenue FROM silver.sales GROUP BY day",
    ),
]
project = lh.Project(tables, start="2026-03-01", end="2026-03-10", timezone="UTC")
