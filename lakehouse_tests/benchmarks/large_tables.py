"""A lake of `memory_project`, with its deliveries, and DuckDB run once over them as the oracle."""

import os
import sys
from datetime import date, timedelta

import duckdb

from lakehouse_tests.benchmarks.measuring import measure, require
from lakehouse_tests.benchmarks.sides import CHECKOUT, HERE

FIRST = date(2024, 1, 1)
NOTE = "md5(i::TEXT) || repeat(md5((i + 1)::TEXT), {})"


class LargeTables:
    def __init__(self, folder, **settings):
        self.folder, self.landing, self.db = folder, folder / "data" / "landing", duckdb.connect()
        self.db.execute("CREATE SCHEMA silver")
        self.landing.mkdir(parents=True, exist_ok=True)
        ours = ("LAKEHOUSE", "DAGSTER")
        self.environment = {n: v for n, v in os.environ.items() if not n.startswith(ours)} | {
            "LAKEHOUSE_PROJECT": str(HERE / "memory_project.py"),
            "PYTHONPATH": str(CHECKOUT),
            **settings,
        }

    def deliver(self, source, day, sql):
        path = self.landing / source / f"{FIRST + timedelta(day)}.csv"
        path.parent.mkdir(exist_ok=True)
        self.db.execute(f"COPY ({sql}) TO '{path}'")
        self.db.execute(f"""
            CREATE OR REPLACE VIEW all_{source} AS
            SELECT * EXCLUDE filename, parse_filename(filename, true)::DATE AS arrived
            FROM read_csv('{path.parent}/*.csv', filename = true);
            CREATE OR REPLACE VIEW silver.{source} AS SELECT * EXCLUDE arrived FROM all_{source}
            SEMI JOIN (SELECT id, max(arrived) AS arrived FROM all_{source} GROUP BY 1)
            USING (id, arrived)
        """)

    def deliver_events(self, source, day, ids, event_day, note_bytes):
        self.deliver(
            source,
            day,
            f"""SELECT i AS id, DATE '{FIRST}' + ({event_day})::INT AS day, i % 1000 AS account,
                    (i + {day}) % 97 AS amount, {NOTE.format(note_bytes // 32 - 1)} AS note
                FROM range({ids.start}, {ids.stop}, {ids.step}) AS t(i)""",
        )

    def deliver_snapshot(self, day, keys):
        """Each day a fiftieth of the keys change, and a thousandth are replaced by new ones."""
        first = day * keys // 1000
        self.deliver(
            "accounts",
            day,
            f"""SELECT i AS id, (i + {day}) // 50 % 7 AS tier, {NOTE.format(0)} AS note
                FROM range({first}, {first + keys}) AS t(i)""",
        )

    def run(self, *arguments, status=0, **environment):
        command = [sys.executable, "-P", "-m", "lakehouse", *arguments]
        return measure(
            command, self.environment | environment, self.folder, every=0.02, status=status
        )

    @property
    def output(self):
        return self.folder / "output.log"

    def check(self, table, sql):
        """Require that a table has the rows that some SQL gives over the deliveries."""
        total = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM ({})"
        with duckdb.connect(self.folder / "data" / "lakehouse.duckdb", read_only=True) as lake:
            found = lake.execute(total.format(f"FROM {table}")).fetchall()
        require(table, found, self.db.execute(total.format(sql)).fetchall())

    def check_history(self):
        """A key never returns or takes a tier again soon, so each of its tiers is one period."""
        days = "timezone('UTC', valid_from)::DATE, timezone('UTC', valid_to)::DATE"
        self.check(
            f"(SELECT id, tier, note, {days} FROM silver.accounts)",
            """SELECT id, tier, note, min(arrived),
                   nullif(max(arrived), (SELECT max(arrived) FROM all_accounts)) + 1
               FROM all_accounts GROUP BY ALL""",
        )
