"""Four shops with 15 tables and two indicators each."""

from datetime import date, datetime

import pandera.polars as pa

import lakehouse as lh

SHOPS = ["north", "south", "east", "west"]
ORDER = pa.DataFrameSchema(
    {
        "day": pa.Column(date),
        "id": pa.Column(str),
        "placed": pa.Column(datetime),
        "amount": pa.Column(int, pa.Check.ge(0), metadata={"unit": "GBP"}),
    }
)
TOTAL = ORDER.select_columns(["day", "amount"])
tables = []
for shop in SHOPS:
    source = lh.Source(f"bronze.{shop}", columns={"id": str, "placed": datetime, "amount": int})
    orders = lh.Table(
        f"silver.{shop}_orders",
        schema=ORDER,
        key="id",
        inputs=[source],
        sql=f"SELECT placed::DATE AS day, id, placed, amount FROM {source.name}",
        event_time="placed",
        contract=lh.Contract(owner=f"{shop}-team"),
    )
    tables.append(lh.indicator(f"{shop}_takings", orders, "sum(amount)", anomaly=0.5))
    tables.append(lh.indicator(f"{shop}_per_hour", orders, "count(*)", window="hour"))
    for number in range(13):
        read = tables[-1] if number % 4 else orders
        sql = f"SELECT day, sum(amount) + {number} AS amount FROM {read.name} GROUP BY day"
        contract = lh.Contract(owner="analytics", consumers=["finance", "planning"][number % 2])
        name = f"gold.{shop}_total_{number}"
        tables.append(lh.Table(name, schema=TOTAL, inputs=[read], sql=sql, contract=contract))

project = lh.Project(tables, name="shops", start="2024-01-01", timezone="Europe/London")
