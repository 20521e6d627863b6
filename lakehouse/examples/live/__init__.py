"""A shop's orders, followed in its database's log. `python -m lakehouse.examples.live` runs it."""

import polars as pl

import lakehouse as lh

tables: list[lh.Source | lh.Table] = [
    lh.Source(
        "bronze.orders",
        columns={"id": int, "status": str, "amount": pl.Decimal(10, 2)},
        changes=lh.Changes(url_env="SHOP_URL", table="orders"),
    ),
    lh.Table("silver.orders", key="id", sql="SELECT id, status, amount FROM bronze.orders"),
    lh.Table(
        "gold.by_status",
        sql="""
            SELECT status, count(*) AS orders, sum(amount) AS amount
            FROM silver.orders GROUP BY status
        """,
    ),
]
project = lh.Project(tables, name="live", start="2026-01-01")
