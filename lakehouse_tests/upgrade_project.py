"""A project with each kind of declaration that feeds a fingerprint and that the examples lack.

Its lake is recorded in upgrade_lakes/awkward.tar.xz, so its declarations must never change.
"""

import re
from datetime import date, datetime
from decimal import Decimal

import pandera.polars as pa
import polars as pl

import lakehouse as lh

MONEY = pl.Decimal(12, 2)
LIMIT, RATE, LABEL, NOTHING = 100, 0.5, "café", None
OPENED, FEE = date(2021, 10, 30), Decimal("0.25")
BANDS = {"low": (0, 5), "high": [5, 100]}
KINDS = frozenset({"a", "b", "c"})
PREFIX = re.compile(r"^[a-z]", re.IGNORECASE)
WEIGHTS = pl.DataFrame({"kind": ["a", "b", "c"], "weight": [1, 2, 3]})


def schema(checks=None, **columns):
    return pa.DataFrameSchema(
        {name: c if isinstance(c, pa.Column) else pa.Column(c) for name, c in columns.items()},
        checks=checks,
    )


orders = lh.Source(
    "bronze.orders",
    columns={
        "id": lh.Column(str, aliases=["order_id"]),
        "placed_at": datetime,
        "amount": lh.Column(MONEY, nulls=["-"]),
        "version": int,
        "deleted": lh.Column(bool, optional=True),
    },
    nulls=["NA"],
    encoding="utf-8",
    separator=",",
    days_off=["Sunday", "12-25"],
)
stock = lh.Source("bronze.stock", columns={"id": str, "units": int}, cadence=None)


def from_orders(name, max_invalid=0.9, **options):
    return lh.Table(
        f"silver.{name}",
        schema=schema(
            day=date,
            id=pa.Column(str, pa.Check.str_matches(r"^[a-z]\d$")),
            placed_at=datetime,
            amount=pa.Column(MONEY, pa.Check.ge(0)),
        ),
        inputs=[orders],
        event_time="placed_at",
        sql=f"""
            SELECT placed_at::DATE AS day, id, placed_at, amount
                {", version, deleted" if "version" in options else ""}
            FROM bronze.orders
        """,
        contract=lh.Contract(max_invalid=max_invalid),
        **options,
    )


unkeyed = from_orders("unkeyed", max_invalid=0.05)
revised = from_orders("revised", key="id", version="version", deleted="deleted")
corrected = from_orders(
    "corrected", key="id", lateness=lh.Lateness("1h", "correct", reverse=["amount"])
)
closed = from_orders("closed", key="id", lateness=lh.Lateness("1h", "quarantine"))

snapshots = lh.Table(
    "silver.stock",
    schema=schema(id=str, units=pa.Column(int, pa.Check.isin([1, 2, 3]))),
    key="id",
    history=lh.History(snapshots=True),
    inputs=[stock],
    sql="SELECT id, units FROM bronze.stock",
    contract=lh.Contract(max_invalid=0.5),
)

hourly = lh.Table(
    "gold.hourly",
    schema=schema(hour=datetime, amount=pl.Decimal(38, 2)),
    key="hour",
    grain="hour",
    inputs=[revised],
    sql="""
        SELECT date_trunc('hour', placed_at) AS hour, sum(amount) AS amount
        FROM silver.revised GROUP BY ALL
    """,
)

large = lh.Table(
    "gold.large",
    schema=schema(day=date, id=str, amount=MONEY),
    key="id",
    inputs=[revised],
    params={"since": date(2021, 10, 30), "least": Decimal("1.50"), "skip": "z9", "most": 100},
    sql="""
        SELECT day, id, amount FROM silver.revised
        WHERE day >= $since AND amount BETWEEN $least AND $most AND id <> $skip
    """,
    contract=lh.Contract(
        wait=True,
        max_nulls={"amount": 0.1},
        references={"id": revised},
        checks={"not_huge": "SELECT * FROM gold.large WHERE amount > 1000"},
        severity={"references": "warning"},
    ),
)

running = lh.Table(
    "gold.running",
    schema=schema(day=date, orders=int, in_month=int),
    key="day",
    inputs=[lh.to_date(revised), lh.covering(corrected, "month")],
    sql="""
        SELECT partitions.day, count(*) AS orders, (
            SELECT count(*) FROM silver.corrected AS c WHERE month(c.day) = month(partitions.day)
        ) AS in_month
        FROM partitions JOIN silver.revised AS r ON r.day <= partitions.day
        GROUP BY partitions.day
    """,
)


def kind_of(column, default="c"):
    return pl.col(column).str.extract(PREFIX.pattern, 0).fill_null(default)


def weigh(rows: pl.LazyFrame, *, since: date, least: Decimal) -> pl.LazyFrame:
    """A docstring and annotations are no part of a fingerprint."""
    kept = rows.with_columns(kind=kind_of("id")).filter(
        pl.col("day") >= max(since, OPENED),
        pl.col("amount").is_between(least + FEE, min(LIMIT, BANDS["high"][1])),
        pl.col("kind").is_in(sorted(KINDS)),
    )
    return kept.join(WEIGHTS.lazy(), on="kind").select(
        "day", "id", score=pl.col("weight") * RATE, label=pl.lit(NOTHING or LABEL)
    )


def has_few_rows(data):
    return data.lazyframe.select(pl.len() < LIMIT)


weighed = lh.Table(
    "gold.weighed",
    schema=schema(
        day=date,
        id=str,
        score=pa.Column(float, pa.Check.in_range(0, 10)),
        label=str,
        checks=pa.Check(has_few_rows),
    ),
    key=["day", "id"],
    inputs=[revised],
    polars=weigh,
    params={"since": date(2021, 10, 29), "least": Decimal("1.00")},
)

project = lh.Project(
    [unkeyed, closed, snapshots, hourly, large, running, weighed],
    name="awkward",
    start="2021-10-29",
    end="2021-11-02",
    timezone="Europe/London",
)
