"""A shop with tables of several shapes, and the things that can happen to it overnight."""

import shlex
from dataclasses import replace
from datetime import date
from unittest.mock import patch

import lakehouse as lh
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse_tests.lakes import BRONZE, GOLD, MAY_CHANGE, SILVER, Shop, sale, schema

ROLLING = lh.Table(
    "gold.rolling",
    schema=schema(day=date, lines=int),
    inputs=[SILVER],
    sql=f"""
        SELECT p.day, count(*) AS lines FROM partitions AS p
        JOIN {SILVER} AS s ON s.day BETWEEN p.day - 1 AND p.day GROUP BY ALL
    """,
    contract=lh.Contract(
        owner="growth",
        consumers=["the board"],
        checks={"calm": "FROM gold.rolling WHERE lines > 15"},
    ),
)
TOTAL = lh.Table(
    "gold.total",
    schema=schema(days=int),
    inputs=[GOLD],
    sql=f"SELECT count(DISTINCT day) AS days FROM {GOLD}",
    grain=None,
    contract=MAY_CHANGE,
)
DAYS = range(1, 6)


class Nights(Shop):
    PROJECT = lh.Project(
        [daily_revenue, ROLLING, TOTAL],
        name="retail",
        start="2011-03-01",
        end="2011-03-05",
        timezone="Europe/London",
    )

    def cli(self, *arguments, **environment):
        """The command line, on the project as it is declared now."""
        with patch.object(Workspace, "open", return_value=self.workspace):
            return super().cli(*arguments, **environment)

    def paste(self, command):
        program, *arguments = shlex.split(command)
        assert program == "lakehouse"
        ran = self.cli(*arguments)
        assert ran.status in (0, 1), (command, ran)
        assert "error:" not in ran.err, (command, ran)

    def status(self, *arguments):
        return self.cli("status", "--json", *arguments).json

    def states(self):
        return {table["table"]: table["state"] for table in self.status()["tables"]}

    def rush(self, day):
        """More lines than the rolling table's check allows."""
        self.deliver(f"rush {day}.csv", *(sale(f"{day}9{n}", day) for n in range(20)))

    def garble(self, day):
        self.land(f"sales/2011-03-{day:02d} it's late.csv.gz", b"\x1f\x8b not what it says")

    def edit(self, sql=None, *, without=()):
        total = replace(TOTAL, sql=sql or TOTAL.sql)
        self.declare(*(t for t in (daily_revenue, ROLLING, total) if t.name not in without))

    def file_of(self, table, position=0):
        files = [file for own in self.files(table).values() for file in own]
        return self.home / "lake" / files[position % len(files)].path if files else None

    def anything(self, random):
        """Make one random thing happen, and return its name."""
        day, latest = random.choice(DAYS), self.workspace.log.latest_number()
        file = self.file_of(random.choice([BRONZE, SILVER, GOLD, ROLLING.name]), day)
        events = {
            "trade": lambda: self.deliver(day, sale(f"{day}00", day, f"{random.randrange(9) + 1}")),
            "late": lambda: self.deliver(f"late {latest}.csv", sale(f"{day}7{latest}", day)),
            "spoil": lambda: self.spoil(day),
            "rush": lambda: self.rush(day),
            "garble": lambda: self.garble(day),
            "edit": lambda: self.edit(f"SELECT count(*) + {day} AS days FROM {GOLD}"),
            "remove": lambda: self.edit(without=[TOTAL.name]),
            "delete": lambda: file and file.unlink(missing_ok=True),
            "truncate": lambda: file and file.write_bytes(b"PAR1"),
            "rollback": lambda: self.cli("rollback", max(1, latest - 1), "--reason", "doubt"),
        }
        events[name := random.choice(list(events))]()
        if name not in ("delete", "truncate", "rollback") and random.random() < 0.7:
            limits = ("--from", f"2011-03-0{day}", "--to", f"2011-03-0{day}")
            self.cli("build", *random.choice([(), (), limits, ("--select", f"+{SILVER}")]))
        return name
