"""Tables that are too large for memory in each way that one can be. Each SQL has one answer."""

import os
from datetime import date

import pandera.polars as pa
import polars as pl

import lakehouse as lh

TYPES = {"id": int, "day": date, "account": int, "amount": int, "note": str}


def schema(**types):
    return pa.DataFrameSchema({name: pa.Column(kind) for name, kind in types.items()})


def silver(name, source, columns=TYPES, **options):
    read = lh.Source(f"bronze.{source}", columns=columns, cadence=None)
    sql = f"SELECT {', '.join(columns)} FROM bronze.{source}"
    return lh.Table(f"silver.{name}", schema=schema(**columns), inputs=[read], sql=sql, **options)


def gold(name, read, sql, columns=TYPES, **options):
    return lh.Table(f"gold.{name}", schema=schema(**columns), inputs=[read], sql=sql, **options)


events = silver("events", "events", key="id")
documents = silver("documents", "documents", key="id")
accounts = silver(
    "accounts",
    "accounts",
    {"id": int, "tier": int, "note": str},
    key="id",
    history=lh.History(snapshots=True),
)
FACTOR = os.getenv("FACTOR", "1")
ROWS = f"SELECT id, day, account, amount * {FACTOR} AS amount, note FROM silver.events"
SHARES = """
    SELECT id, day, account, (amount - total)::BIGINT AS amount, note FROM silver.events
    JOIN (SELECT account, sum(amount) AS total FROM silver.events GROUP BY 1) USING (account)
"""


def doubled(rows):
    return rows.with_columns(pl.col("amount") * 2)


def ranked(rows):
    return rows.collect().sort("note")


project = lh.Project(
    [
        accounts,
        gold("by_day", events, ROWS, key="id"),
        gold("all_days", events, ROWS, key="id", grain=None),
        gold("shares", events, SHARES),
        gold("documents", documents, "FROM silver.documents", grain=None),
        gold("doubled", events, None, polars=doubled, grain=None),
        gold("ranked", events, None, polars=ranked, grain=None),
    ],
    start="2024-01-01",
    end="2024-01-31",
)
