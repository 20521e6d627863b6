"""A project for test_json_keys.py, with enough declared that each optional JSON key appears."""

from datetime import date, datetime

import pandera.polars as pa

import lakehouse as lh

deliveries = lh.Source("bronze.orders", columns={"id": str, "placed_at": datetime, "amount": int})

orders = lh.Table(
    "silver.orders",
    description="Orders as they stand.",
    schema=pa.DataFrameSchema(
        {
            "day": pa.Column(date),
            "id": pa.Column(str, description="The shop's own."),
            "placed_at": pa.Column(datetime),
            "amount": pa.Column(int, pa.Check.ge(0), metadata={"unit": "GBP"}),
        }
    ),
    key="id",
    event_time="placed_at",
    lateness=lh.Lateness("3d", "quarantine"),
    inputs=[deliveries],
    sql="SELECT placed_at::DATE AS day, id, placed_at, amount FROM bronze.orders",
    contract=lh.Contract(owner="shop", consumers="finance", max_invalid=0.4),
)

revenue = lh.Table(
    "gold.revenue",
    schema=pa.DataFrameSchema({"day": pa.Column(date), "revenue": pa.Column(int)}),
    key="day",
    inputs=[orders],
    params={"least": 0},
    sql="""
        SELECT day, sum(amount)::BIGINT AS revenue FROM silver.orders
        WHERE amount >= $least GROUP BY ALL
    """,
    contract=lh.Contract(
        reconcile=lh.Reconcile(orders, {"sum(revenue)": "sum(amount)"}),
        checks={"small": "SELECT * FROM gold.revenue WHERE revenue > 1000"},
    ),
)

order_count = lh.indicator("order_count", orders, "count(*)", bounds=(1, None))

project = lh.Project([revenue, order_count], name="shop", start="2021-01-01", end="2021-01-04")
