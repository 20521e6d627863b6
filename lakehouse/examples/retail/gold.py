"""The tables that finance, planning and data science read."""

from datetime import date, datetime
from functools import partial

import pandera.polars as pa

import lakehouse as lh

from .silver import GBP, Money, customers, sales_lines

# What each gold table promises. A day's file comes at midnight, and is built by 02:00.
promise = partial(
    lh.Contract,
    owner="data-engineering",
    freshness="36h",
    compatibility="backward",
    dictionary=True,
    reproduce_every="30d",
    latency=lh.Latency(event="26h", arrival="3h", percentile=95),
    cost=lh.Cost(cpu_seconds=5_000, bytes_stored=2e9, monthly_rise=1.0),
    replay_day="15m",
    replay_month="2h",
    drill_every="90d",
)
exactly = partial(lh.Reconcile, tolerance=0)


class DailyRevenue(pa.DataFrameModel):
    day: date = pa.Field(description="The day of the sale in London")
    country: str = pa.Field(description="Where the goods were sent")
    revenue: Money = pa.Field(description="Sales less cancellations", metadata=GBP)
    invoices: int = pa.Field(gt=0, description="Invoices, cancellations among them")
    lines: int = pa.Field(gt=0, description="Invoice lines")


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
    contract=promise(
        consumers="finance",
        ready_by="06:00",
        volume=None,  # a day has a handful of countries. Silver watches the lines
        reconcile=exactly(sales_lines, {"sum(revenue)": "sum(amount)", "sum(lines)": "count(*)"}),
    ),
)


class MonthlyRevenue(pa.DataFrameModel):
    month: date = pa.Field(description="The month's first day")
    country: str = pa.Field(description="Where the goods were sent")
    revenue: Money = pa.Field(description="Sales less cancellations", metadata=GBP)
    invoices: int = pa.Field(gt=0, description="Invoices, cancellations among them")
    lines: int = pa.Field(gt=0, description="Invoice lines")


# It has no partitions, so that a range of days can select it along with the daily tables.
monthly_revenue = lh.Table(
    "gold.monthly_revenue",
    description="Revenue by month and country.",
    schema=MonthlyRevenue,
    key=["month", "country"],
    grain=None,
    inputs=[daily_revenue],
    sql="""
        SELECT
            date_trunc('month', day)::DATE AS month,
            country,
            sum(revenue) AS revenue,
            sum(invoices) AS invoices,
            sum(lines) AS lines
        FROM gold.daily_revenue
        GROUP BY ALL
    """,
    contract=promise(
        consumers="finance",
        reconcile=exactly(
            daily_revenue, {"sum(revenue)": "sum(revenue)", "sum(lines)": "sum(lines)"}
        ),
    ),
)


class ProductDemand(pa.DataFrameModel):
    day: date = pa.Field(description="The last of the seven days")
    stock_code: str = pa.Field(description="The product")
    units: int = pa.Field(description="Units sold less units cancelled")
    revenue: Money = pa.Field(description="Sales less cancellations", metadata=GBP)


product_demand_7d = lh.Table(
    "gold.product_demand_7d",
    description="What each product sold in the seven days up to each day.",
    schema=ProductDemand,
    key=["day", "stock_code"],
    inputs=[sales_lines],
    sql="""
        WITH daily AS (
            SELECT day, stock_code, sum(quantity) AS units, sum(amount) AS revenue
            FROM silver.sales_lines
            GROUP BY ALL
        )
        SELECT partitions.day, stock_code, sum(units) AS units, sum(revenue) AS revenue
        FROM partitions
        JOIN daily ON daily.day BETWEEN partitions.day - 6 AND partitions.day
        GROUP BY ALL
    """,
    contract=promise(
        consumers="planning",
        reconcile=exactly(
            lh.trailing(sales_lines, days=7),
            {"sum(revenue)": "sum(amount)", "sum(units)": "sum(quantity)"},
        ),
    ),
)


class PurchaseFeatures(pa.DataFrameModel):
    day: date = pa.Field(description="The day of the purchase in London")
    invoice_no: str = pa.Field(description="The purchase")
    invoiced_at: datetime = pa.Field(description="When its first line was rung up")
    customer_id: int = pa.Field(nullable=True, description="The account, if the buyer had one")
    amount: Money = pa.Field(description="The total of its lines", metadata=GBP)
    lines: int = pa.Field(gt=0, description="Invoice lines")
    segment: str = pa.Field(nullable=True, description="As it was known at the time of purchase")
    home_country: str = pa.Field(nullable=True, description="As known at the time of purchase")


purchase_features = lh.Table(
    "gold.purchase_features",
    description="Each purchase, with only what was known of its customer at that moment.",
    schema=PurchaseFeatures,
    key=["day", "invoice_no"],
    event_time="invoiced_at",
    inputs=[sales_lines, lh.as_known(customers)],
    sql="""
        WITH purchases AS (
            SELECT
                day,
                invoice_no,
                min(invoiced_at) AS invoiced_at,
                min(customer_id) AS customer_id,
                sum(amount) AS amount,
                count(*) AS lines
            FROM silver.sales_lines
            WHERE NOT is_cancellation
            GROUP BY ALL
        )
        SELECT purchases.*, customer.segment, customer.country AS home_country
        FROM purchases
        ASOF LEFT JOIN silver.customers AS customer
            ON purchases.customer_id = customer.customer_id
            AND purchases.invoiced_at >= customer.known_from
    """,
    contract=promise(
        consumers="data-science",
        reconcile=exactly(sales_lines, {"sum(amount)": "sum(amount) FILTER (NOT is_cancellation)"}),
    ),
)
