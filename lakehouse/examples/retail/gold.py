"""What finance and planning read."""

from datetime import date, datetime

import pandera.polars as pa

import lakehouse as lh

from .silver import GBP, Money, customers, sales_lines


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


class MonthlyRevenue(pa.DataFrameModel):
    month: date = pa.Field(description="The month's first day")
    country: str
    revenue: Money = pa.Field(description="Sales less cancellations", metadata=GBP)
    invoices: int = pa.Field(gt=0)
    lines: int = pa.Field(gt=0)


# It has no partitions, so that a range of days can select it along with the daily tables.
monthly_revenue = lh.Table(
    "gold.monthly_revenue",
    description="Revenue by month and country.",
    schema=MonthlyRevenue,
    key=["month", "country"],
    grain=None,
    inputs=[lh.whole(daily_revenue)],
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
    contract=lh.Contract(owner="finance"),
)


class ProductDemand(pa.DataFrameModel):
    day: date = pa.Field(description="The last of the seven days")
    stock_code: str
    units: int = pa.Field(description="Units sold less units cancelled")
    revenue: Money = pa.Field(metadata=GBP)


product_demand_7d = lh.Table(
    "gold.product_demand_7d",
    description="What each product sold in the seven days up to each day.",
    schema=ProductDemand,
    key=["day", "stock_code"],
    inputs=[lh.trailing(sales_lines, days=7)],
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
    contract=lh.Contract(owner="planning"),
)


class PurchaseFeatures(pa.DataFrameModel):
    day: date
    invoice_no: str
    invoiced_at: datetime
    customer_id: int = pa.Field(nullable=True)
    amount: Money = pa.Field(metadata=GBP)
    lines: int = pa.Field(gt=0)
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
    contract=lh.Contract(owner="data-science"),
)
