"""Where the UCI Online Retail year is, if it is at hand. docs/benchmark.md describes the folder."""

import os
from datetime import date
from pathlib import Path

_BESIDE_THE_CHECKOUT = Path(__file__).parents[2] / "shared" / "data" / "online_retail"

ONLINE_RETAIL = Path(os.getenv("ONLINE_RETAIL") or _BESIDE_THE_CHECKOUT)
FIRST_DAY, LAST_DAY = date(2010, 12, 1), date(2011, 12, 9)
