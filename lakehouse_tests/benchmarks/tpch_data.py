"""TPC-H's rows as daily deliveries, some late and some corrected, and the answers that are true."""

import shutil
import subprocess
from datetime import date, timedelta
from pathlib import Path

import duckdb

from lakehouse_tests.benchmarks.sides import installed
from lakehouse_tests.benchmarks.tpch_project import COLUMNS, DAYS, GOLD, KEYS, START

ALL_DAYS = 2406  # on which TPC-H has orders
_DAYS_TO_SHIP, _MOST_DAYS_LATE = 121, 10
# What a corrected row first said. Each change shows in gold, and the date moves the row's key.
_MISTAKES = {
    "orders": "'1-URGENT' AS o_orderpriority, 1 AS o_custkey",
    "lineitem": "l_extendedprice + 1 AS l_extendedprice, l_shipdate - 1 AS l_shipdate",
}


def last_day(days: int) -> date:
    return START + timedelta(days - 1 + _DAYS_TO_SHIP + _MOST_DAYS_LATE)


def landing(data: Path, scale: float, days: int) -> tuple[Path, int]:
    """A landing folder with orders on so many days, and its rows. It is written once.

    Beside it is a file with each gold table, from DuckDB run once over the rows as generated.
    """
    folder = data / f"tpch-{scale}-days-{days}" / "landing"
    if not (total := folder.with_name("rows")).exists():
        shutil.rmtree(folder.parent, ignore_errors=True)
        (generated := folder.with_name("generated")).mkdir(parents=True)
        program = installed("tpchgen", "tpchgen-cli==4.0.0") / "tpchgen-cli"
        options = ["-s", str(scale), "--tables", ",".join(COLUMNS), "-o", generated]
        subprocess.run([program, "parquet", *options], check=True, capture_output=True)
        with duckdb.connect() as db:
            _load(db, generated, days)
            for name, (_, _, sql) in GOLD.items():
                db.execute(f"COPY ({sql}) TO '{answer(folder, name)}'")
            total.write_text(str(sum(_deliver(db, name, folder / name) for name in COLUMNS)))
        shutil.rmtree(generated)
    return folder, int(total.read_text())


def answer(landing: Path, table: str) -> Path:
    return landing.with_name(f"{table}.parquet")


def _load(db, generated, days):
    """Read each table, moving all of an order's dates back by a multiple of so many days."""
    db.execute("CREATE SCHEMA silver")
    back = f"((o_orderdate - DATE '{START}') // {days} * {days})::INT AS back"
    db.execute(f"CREATE TABLE moves AS SELECT o_orderkey, {back} FROM '{generated}/orders.parquet'")
    for name, columns in COLUMNS.items():
        listed = ", ".join(f"t.{n}{' - back' * (t is date)} AS {n}" for n, t in columns.items())
        moves = f"JOIN moves ON moves.o_orderkey = t.{KEYS[name][0]}" * (name in DAYS)
        rows = f"SELECT {listed} FROM '{generated}/{name}.parquet' AS t {moves}"
        db.execute(f"CREATE TABLE silver.{name} AS {rows}")


def _deliver(db, name, folder):
    """Write a table's files. Of a fact's rows, 2% are late, and 1% correct an earlier one."""
    rows = f"SELECT *, DATE '{START}' AS sent FROM silver.{name}"
    if day := DAYS.get(name):
        lot = f"md5_number_lower(concat_ws('-', {', '.join(KEYS[name])}))"
        delay = f"if({lot} % 100 < 3, 1 + {lot} // 100 % {_MOST_DAYS_LATE}, 0)::INT"
        rows = f"""
            SELECT *, {day} + {delay} AS sent FROM silver.{name}
            UNION ALL
            SELECT * REPLACE ({_MISTAKES[name]}), {day} FROM silver.{name} WHERE {lot} % 100 = 0
        """
    folder.mkdir(parents=True)
    db.execute(f"CREATE OR REPLACE TABLE sent AS FROM ({rows}) ORDER BY sent, {KEYS[name][0]}")
    counts = db.execute("SELECT sent, count(*) FROM sent GROUP BY ALL").fetchall()
    for sent, _ in counts:
        own = f"SELECT * EXCLUDE (sent) FROM sent WHERE sent = '{sent}'"
        db.execute(f"COPY ({own}) TO '{folder}/{sent}.csv' (HEADER)")
    return sum(count for _, count in counts)
