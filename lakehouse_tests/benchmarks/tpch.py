"""A backfill with joins, derived from TPC-H, beside SQLMesh. It is no official TPC result."""

import os
import shutil
from collections import defaultdict
from datetime import date

import duckdb

import lakehouse as lh
from lakehouse_tests.benchmarks import sides, tpch_data
from lakehouse_tests.benchmarks.measuring import measure, print_header, print_row, require, typical
from lakehouse_tests.benchmarks.tpch_project import COLUMNS, DAYS, GOLD, KEYS, MONEY, START

_TYPES = {int: "BIGINT", str: "TEXT", date: "DATE", MONEY: "DECIMAL(15, 2)"}


def run(options):
    days, last = options.tpch_days, tpch_data.last_day(options.tpch_days)
    everyone = Lakehouse(last), SqlMesh(last)
    print(f"Derived from TPC-H, and not an official TPC result. Median of {options.rounds}\n")
    print_header("from nothing", "lakehouse", "SQLMesh", "ours / SQLMesh")
    for scale in (options.tpch_scale / 10, options.tpch_scale):
        (landing, rows), costs = tpch_data.landing(options.data, scale, days), defaultdict(list)
        for side in everyone * options.rounds:
            (folder := options.scratch / "tpch").mkdir()
            costs[side].append(side.run(folder, landing))
            for name in GOLD:
                expected = duckdb.sql(f"FROM '{tpch_data.answer(landing, name)}'").pl()
                found = side.table(folder, name).select(expected.columns)
                is_right = sorted(found.rows()) == sorted(expected.rows())
                require(f"whether {type(side).__name__}'s {name} equals DuckDB's", is_right, True)
            shutil.rmtree(folder)
        ours, theirs = (typical(costs[side]) for side in everyone)
        work = f"scale {scale:g}, {rows:,} rows, {(last - START).days + 1:,} days"
        print_row(work, ours, theirs, f"{ours.seconds / theirs.seconds:.2f}")


class Lakehouse:
    def __init__(self, last):
        self._side = sides.Lakehouse(last)

    def run(self, folder, landing):
        environment = self._side.environment(landing) | {
            "LAKEHOUSE_PROJECT": str(sides.HERE / "tpch_project.py"),
            "LAKEHOUSE_START": str(START),
        }
        return measure([self._side.program, "build"], environment, folder)

    def table(self, folder, name):
        return lh.open_release(lake=str(folder / "data" / "lake")).polars(f"gold.{name}")


class SqlMesh:
    def __init__(self, last):
        self._side, self._last = sides.sqlmesh(), last

    def run(self, folder, landing):
        shutil.copy(sides.HERE / "sqlmesh" / "config.py", folder)
        (folder / "models").mkdir()
        for name, sql in self._models(landing):
            (folder / "models" / f"{name}.sql").write_text(sql)
        program, *arguments = self._side.commands[sides.FRESH].split()
        environment = os.environ | {"DATABASE": "shop.duckdb", "SALES": ""}
        return measure([self._side.bin / program, *arguments], environment, folder)

    def table(self, folder, name):
        with duckdb.connect(folder / "shop.duckdb", read_only=True) as db:
            return db.sql(f"FROM gold.{name}").pl()

    def _models(self, landing):
        """Yield the same tables as ours: text, each key's latest row typed, and gold's own SQL."""
        for name, columns in COLUMNS.items():
            texts = ", ".join(f"{column}::TEXT" for column in columns)
            options = (
                f"header = TRUE, auto_detect = FALSE, columns = {dict.fromkeys(columns, 'TEXT')}"
            )
            files = f"read_csv('{landing / name}/*.csv', filename = TRUE, {options})"
            bronze = f"SELECT {texts}, filename::TEXT AS delivery FROM {files}"
            yield f"bronze.{name}", f"MODEL (name bronze.{name}, kind FULL); {bronze}"
            typed = ", ".join(f"{n}::{_TYPES[kind]} AS {n}" for n, kind in columns.items())
            key = ", ".join(f"{column}::BIGINT" for column in KEYS[name])
            latest = f"row_number() OVER (PARTITION BY {key} ORDER BY delivery DESC) = 1"
            sql = f"SELECT {typed} FROM bronze.{name} QUALIFY {latest}"
            audit = f"not_null(columns := ({', '.join(columns)}))"
            yield self._model(f"silver.{name}", sql, DAYS.get(name), audit)
        for name, (key, _, sql) in GOLD.items():
            audit = f"unique_combination_of_columns(columns := (day, {', '.join(key)}))"
            yield self._model(f"gold.{name}", sql, "day", audit)

    def _model(self, name, sql, day, audit):
        kind = "FULL"
        if day:
            kind = f"INCREMENTAL_BY_TIME_RANGE (time_column {day})"
            kind += f", start '{START}', end '{self._last}'"
            sql = f"SELECT * FROM ({sql}) AS t WHERE {day} BETWEEN @start_date AND @end_date"
        return name, f"MODEL (name {name}, kind {kind}, audits ({audit})); {sql}"
