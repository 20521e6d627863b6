"""An online shop's sales, from daily exports to revenue."""

import lakehouse as lh

from .gold import daily_revenue

project = lh.Project([daily_revenue], name="retail", start="2026-01-01", timezone="Europe/London")
