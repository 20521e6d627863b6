"""The files that the shop delivers: sales, and changes to customers."""

from datetime import datetime

import polars as pl

import lakehouse as lh

MONEY = pl.Decimal(18, 3)

sales = lh.Source(
    "bronze.sales",
    description="Invoice lines, as the shop exports them each day.",
    subjects={"customer": "CustomerID"},
    columns={
        "InvoiceNo": str,
        "StockCode": str,
        "Description": lh.Column(str, optional=True),
        "Quantity": int,
        "InvoiceDate": datetime,
        "UnitPrice": MONEY,
        "CustomerID": lh.Column(int, optional=True),
        "Country": str,
    },
    days_off=["Saturday", "12-25", "12-26", "01-01"],
    contract=lh.Contract(owner="shop", consumers="data-engineering"),
)

customers = lh.Source(
    "bronze.customers",
    description="A feed of changes to customer accounts. The shop may have none.",
    subjects={"customer": "CustomerID"},
    columns={
        "CustomerID": int,
        "ChangedAt": datetime,
        "Segment": str,
        "Country": str,
        "Deleted": bool,
    },
    optional=True,
    cadence=None,
    contract=lh.Contract(owner="crm", consumers="data-engineering"),
)
