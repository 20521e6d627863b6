"""What finance and planning read."""

from datetime import date

import pandera.polars as pa

import lakehouse as lh

from .silver import GBP, Money, sales_lines


class DailyRevenue(pa.DataFrameModel):
    day: date
    country: str
    revenue: Money = pa.Field(description="Sales less cancellations", metadata=GBP)
    invoices: int = pa.Field(gt=0)
    lines: int = pa.Field(gt=0)


daily_revenue = lh.Table(
    "gold.daily_revenue",
    description="Revenue by day and country.",
    schema=DailyRevenue,
    key=["day", "country"],
    inputs=[sales_lines],
    sql="""
        SELECT
            day,
            country,
            sum(amount) AS revenue,
            count(DISTINCT invoice_no) AS invoices,
            count(*) AS lines
        FROM silver.sales_lines
        GROUP BY ALL
    """,
    contract=lh.Contract(owner="finance"),
)
