"""A small shop whose customer ANN leaves markers in every kind of table."""

from datetime import datetime

import pandera.polars as pa

import lakehouse as lh
from lakehouse.operations.erasure.erase import erase
from lakehouse_tests.lakes import schema

# Her number, and a word that only her rows have. Backwards, since a release records this file.
ANN, NOTE = "0123456789"[::-1], "hcnifarbez"[::-1]
MARKERS = ANN, NOTE
HEADER = "id,customer,placed,amount,note"
COLUMNS = {"id": str, "customer": int, "placed": datetime, "amount": int, "note": str}
ORDERS = lh.Source("bronze.orders", columns=COLUMNS, subjects={"customer": "customer"})
FREE = lh.Contract(volume=None, compatibility=None)
TABLES = ("silver.orders", "silver.notes", "gold.daily", "gold.customers", "gold.running")


def tables(factor=1, source=ORDERS, **options):
    amount = pa.Column(int, pa.Check.ge(0))
    return [
        source,
        lh.Table(
            "silver.orders",
            sql="SELECT placed::DATE AS day, id, customer, amount, note FROM bronze.orders",
            schema=schema(amount=amount),
            key="id",
            contract=lh.Contract(volume=None, max_invalid=0.5),
            **options,
        ),
        lh.Table(
            "silver.notes",
            sql="SELECT customer, note, placed FROM bronze.orders WHERE customer IS NOT NULL",
            key="customer",
            history=lh.History(changed_at="placed"),
            contract=lh.Contract(volume=None, max_invalid=0.5),
        ),
        lh.Table(
            "gold.daily",
            sql=f"""
                SELECT day, sum(amount) * {factor} AS total,
                    string_agg(note, '' ORDER BY id) AS notes
                FROM silver.orders GROUP BY 1
            """,
            contract=FREE,
        ),
        lh.Table(
            "gold.customers",
            sql="SELECT customer, count(*) AS orders FROM silver.orders GROUP BY 1",
            contract=FREE,
        ),
        lh.Table(
            "gold.running",
            sql="""
                SELECT day, max(notes) OVER (ORDER BY day RANGE INTERVAL 1 DAY PRECEDING) AS notes
                FROM gold.daily
            """,
            contract=FREE,
        ),
    ]


def row(id, day, amount=1, customer="7"):
    note = NOTE if ANN in customer else f"n{id}"
    return f"{id},{customer},2011-03-{day:02d} 10:00,{amount},{note}"


def send(lake, name, *lines):
    name = f"2011-03-{name:02d}" if isinstance(name, int) else name
    return lake.land(f"orders/{name}.csv", HEADER, *lines)


def forget(lake, *values):
    """Erase some customers, by default Ann, with no Dagster."""
    return erase(lake.workspace, "customer", values or [ANN], "ticket 12", lambda *_: None)


def all_rows(lake, release=None, names=TABLES):
    return {name: sorted(lake.rows(f"FROM {name}", release), key=repr) for name in names}
