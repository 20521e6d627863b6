"""The indicators that would first show a fault that no check catches."""

import lakehouse as lh

from .silver import sales_lines

lines_per_hour = lh.indicator("lines_per_hour", sales_lines, "count(*)", window="hour")

revenue_per_day = lh.indicator(
    "revenue_per_day", sales_lines, "sum(amount)", bounds=(0, None), anomaly=0.75
)
