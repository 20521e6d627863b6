"""Retail's revenue by the hour, declared with nothing that the first release lacks."""

from datetime import datetime

import pandera.polars as pa

import lakehouse as lh
from lakehouse.examples.retail.silver import Money, sales_lines


class HourlyRevenue(pa.DataFrameModel):
    hour: datetime
    country: str
    revenue: Money


hourly_revenue = lh.Table(
    "gold.hourly_revenue",
    schema=HourlyRevenue,
    key=["hour", "country"],
    grain="hour",
    inputs=[sales_lines],
    sql="""
        SELECT date_trunc('hour', invoiced_at) AS hour, country, sum(amount) AS revenue
        FROM silver.sales_lines
        GROUP BY ALL
    """,
)
project = lh.Project([hourly_revenue], start="2010-12-01", timezone="Europe/London")
