"""The shop's sales and customers as typed rows, each counted once."""

from datetime import date, datetime
from typing import Annotated

import pandera.polars as pa
import polars as pl

import lakehouse as lh

from . import bronze

Money = Annotated[pl.Decimal, 18, 3]
GBP = {"unit": "GBP"}


class SalesLine(pa.DataFrameModel):
    day: date = pa.Field(description="The day of the sale in London")
    invoice_no: str
    line_no: int = pa.Field(description="The line's place in its invoice, as delivered")
    stock_code: str
    description: str = pa.Field(nullable=True)
    quantity: int = pa.Field(ne=0, description="Units sold; negative for a cancellation")
    unit_price: Money = pa.Field(ge=0, metadata=GBP)
    amount: Money = pa.Field(description="Quantity times unit price", metadata=GBP)
    invoiced_at: datetime
    customer_id: int = pa.Field(nullable=True)
    country: str
    is_cancellation: bool


sales_lines = lh.Table(
    "silver.sales_lines",
    description="The valid lines of the latest version of each invoice.",
    schema=SalesLine,
    key=["invoice_no", "line_no"],
    group="invoice_no",
    event_time="invoiced_at",
    inputs=[bronze.sales],
    sql="""
        SELECT
            InvoiceDate::DATE AS day,
            InvoiceNo AS invoice_no,
            row_number() OVER (PARTITION BY _delivery, InvoiceNo ORDER BY _line) AS line_no,
            upper(StockCode) AS stock_code,
            Description AS description,
            Quantity AS quantity,
            UnitPrice AS unit_price,
            Quantity * UnitPrice AS amount,
            InvoiceDate AS invoiced_at,
            CustomerID AS customer_id,
            Country AS country,
            coalesce(InvoiceNo LIKE 'C%', false) AS is_cancellation
        FROM bronze.sales
    """,
    contract=lh.Contract(
        owner="data-engineering", consumers=["finance", "planning"], max_invalid=0.05
    ),
)


class Customer(pa.DataFrameModel):
    customer_id: int
    segment: str = pa.Field(nullable=True)
    country: str = pa.Field(nullable=True, description="Where the account is registered")


customers = lh.Table(
    "silver.customers",
    description="Each account as it has stood over time.",
    schema=Customer,
    key="customer_id",
    deleted="deleted",
    history=lh.History(changed_at="changed_at"),
    inputs=[bronze.customers],
    sql="""
        SELECT
            CustomerID AS customer_id,
            Segment AS segment,
            Country AS country,
            ChangedAt AS changed_at,
            Deleted AS deleted
        FROM bronze.customers
    """,
    contract=lh.Contract(owner="crm", consumers="data-science"),
)
