"""A small feed of orders, to declare with any way of replacing rows."""

from datetime import date, datetime

import pandera.polars as pa

import lakehouse as lh
from lakehouse_tests.lakes import schema

ORDERS = "silver.orders"
SOURCE = lh.Source(
    "bronze.orders",
    columns={"id": str, "placed": datetime, "amount": int, "version": int, "deleted": bool},
)


def orders(minimum=0, contract=None, **options):
    columns = schema(
        day=date,
        id=str,
        placed=datetime,
        amount=pa.Column(int, pa.Check.ge(minimum)),
        nullable=["id"],
    )
    controls = "".join(f", {options[name]}" for name in ("version", "deleted") if name in options)
    return lh.Table(
        ORDERS,
        schema=columns,
        inputs=[SOURCE],
        sql=f"SELECT placed::DATE AS day, id, placed, amount{controls} FROM bronze.orders",
        event_time="placed",
        contract=contract or lh.Contract(max_invalid=0.5),
        **options,
    )


def totals(name, read, sql=None, **options):
    sql = sql or f"SELECT day, sum(amount) AS total FROM {ORDERS} GROUP BY day"
    columns = options.pop("schema", schema(day=date, total=int))
    return lh.Table(name, schema=columns, inputs=[read], sql=sql, **options)


def order(id, day, amount=1, version="", deleted=False):
    placed = f"2011-03-{day:02d} 12:00" if isinstance(day, int) else day
    return f"{id},{placed},{amount},{version},{'true' if deleted else ''}"


def send(lake, name, *lines):
    name = f"2011-03-{name:02d}" if isinstance(name, int) else name
    return lake.land(f"orders/{name}.csv", ",".join(SOURCE.columns), *lines)


def standing(lake):
    return lake.rows(f"SELECT id, day(day), amount FROM {ORDERS} ORDER BY ALL")
