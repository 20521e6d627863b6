"""An online shop's sales, from daily exports to revenue, demand and features for a model."""

import lakehouse as lh

from .gold import daily_revenue, monthly_revenue, product_demand_7d, purchase_features
from .indicators import lines_per_hour, revenue_per_day

tables = [daily_revenue, monthly_revenue, product_demand_7d, purchase_features]
project = lh.Project(
    [*tables, lines_per_hour, revenue_per_day],
    name="retail",
    start="2026-01-01",
    timezone="Europe/London",
)
