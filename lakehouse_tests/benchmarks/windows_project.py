"""Retail's silver with one table downstream, whose query and window the environment chooses."""

import os
from datetime import date
from decimal import Decimal

import pandera.polars as pa

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines

TOTAL = "SELECT day, {} AS total FROM silver.sales_lines GROUP BY day"
# Each query, and the narrowest window that can be declared for it.
QUERIES = {
    "a daily total": (TOTAL.format("sum(amount)"), lh.trailing(sales_lines, days=1)),
    "a 7-day window": (
        TOTAL.format("sum(sum(amount)) OVER (ORDER BY day RANGE INTERVAL 6 DAYS PRECEDING)"),
        lh.trailing(sales_lines, days=7),
    ),
    "a month to date": (
        TOTAL.format("sum(sum(amount)) OVER (PARTITION BY date_trunc('month', day) ORDER BY day)"),
        lh.covering(sales_lines, "month"),
    ),
}

tables = [sales_lines]
if query := os.getenv("QUERY"):
    sql, window = QUERIES[query]
    read = window if os.getenv("WINDOW") == "declared" else sales_lines
    schema = pa.DataFrameSchema({"day": pa.Column(date), "total": pa.Column(Decimal)})
    tables.append(lh.Table("gold.totals", schema=schema, inputs=[read], sql=sql))

project = lh.Project(tables, start="2010-12-01", timezone="Europe/London")
