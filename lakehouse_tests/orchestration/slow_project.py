"""A project whose builds can be made to last for hours, in SQL or in Python."""

import time
from datetime import date
from pathlib import Path

import pandera.polars as pa
import polars as pl

import lakehouse as lh

FOR_HOURS = 10**13
ROWS = pa.DataFrameSchema({"day": pa.Column(pl.Date), "n": pa.Column(int)})


def unless_blocked(jobs):
    """Wait for as long as the working folder has a file `block-<n>` for one of the rows."""
    for n in jobs.collect()["n"]:
        Path(f"reached-{n}").touch()
        while Path(f"block-{n}").exists():
            time.sleep(0.05)
    return jobs


source = lh.Source("bronze.jobs", columns={"day": date, "n": int})
jobs = lh.Table("silver.jobs", schema=ROWS, inputs=[source], sql="SELECT day, n FROM bronze.jobs")
waited = lh.Table("gold.waited", schema=ROWS, inputs=[jobs], polars=unless_blocked)
counted = lh.Table(
    "gold.counted",
    schema=ROWS,
    inputs=[waited],
    sql="SELECT day, count(*) AS n FROM gold.waited, range(n) GROUP BY day",
)
project = lh.Project([counted], start="2011-03-01", end="2011-03-04", timezone="Europe/London")


def deliver(lake, day, n):
    """Rename a day's file into place, so that the sensor need not wait for it."""
    hidden = lake.land("jobs/.hidden", "day,n", f"2011-03-{day:02d},{n}")
    time.sleep(0.02)
    hidden.replace(hidden.with_name(f"2011-03-{day:02d}.csv"))


def counts(lake):
    """The published counts by day, once Delta readers are seen to have the same."""
    if not lake.workspace.log.latest_number():
        return {}
    found = dict(lake.rows("SELECT day(day), n FROM gold.counted"))
    assert {day.day: n for day, n in lake.delta("gold.counted").select("day", "n").rows()} == found
    return found
