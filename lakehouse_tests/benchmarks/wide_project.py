"""Retail's silver with 198 tables downstream of it, in chains of six."""

import os
from datetime import date

import pandera.polars as pa

import lakehouse as lh
from lakehouse.examples.retail.silver import sales_lines

SCHEMA = pa.DataFrameSchema({"day": pa.Column(date), "quantity": pa.Column(int)})
TOTALS = ["sum(quantity)"]
if os.getenv("MIXED"):
    TOTALS += [
        "sum(sum(quantity)) OVER (ORDER BY day RANGE INTERVAL 6 DAYS PRECEDING)",
        "sum(sum(quantity)) OVER (PARTITION BY date_trunc('month', day) ORDER BY day)",
    ]
tables = []
for number in range(198):
    read = tables[-1] if number % 6 else sales_lines
    total = TOTALS[number % len(TOTALS)]
    sql = f"SELECT day, {total} + {number} AS quantity FROM {read.name} GROUP BY day"
    tables.append(lh.Table(f"gold.t{number}", schema=SCHEMA, key="day", inputs=[read], sql=sql))

project = lh.Project(tables, start="2010-12-01", timezone="Europe/London")
