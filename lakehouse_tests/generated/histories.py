"""A lake of random tables, taken through a random history beside plain DuckDB.

The oracle runs each table's SQL once over all the rows, and shares no code with the engine.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from random import Random
from unittest.mock import patch
from zoneinfo import ZoneInfo

import duckdb
import polars as pl

import lakehouse as lh
from lakehouse.engine.build import loop
from lakehouse.engine.runtime import resources
from lakehouse_tests.generated.queries import COLUMNS, Queries
from lakehouse_tests.lakes import Lake, schema

# A zone, the first of the calendar's days, and a moment in it when the clocks change.
CALENDARS = [
    ("Europe/London", "2011-03-24", "2011-03-27T01:00Z"),
    ("Europe/London", "2011-10-24", "2011-10-30T01:00Z"),
    ("America/New_York", "2011-10-30", "2011-11-06T06:00Z"),
    ("America/Sao_Paulo", "2018-10-28", "2018-11-04T03:00Z"),  # midnight is skipped
    ("America/Sao_Paulo", "2012-02-21", "2012-02-26T02:00Z"),  # midnight becomes 23:00
    ("America/Havana", "2012-10-28", "2012-11-04T05:00Z"),  # midnight comes twice
    ("Australia/Adelaide", "2011-09-26", "2011-10-01T16:30Z"),  # half an hour off UTC
    ("Australia/Lord_Howe", "2011-03-28", "2011-04-02T15:00Z"),  # changes by half an hour
    ("Australia/Lord_Howe", "2011-09-26", "2011-10-01T15:30Z"),
    ("Pacific/Chatham", "2011-09-22", "2011-09-24T14:00Z"),  # changes at 02:45
    ("Asia/Kathmandu", "2020-12-26", "2020-12-31T18:15Z"),  # no change, but a new year
]
GRAINS = ["day"] * 5 + ["hour", "week", "month"]
DAYS, MAX_ROWS = 10, 200
SHAPE = schema(day=date, ts=datetime, due=datetime, k=int, v=int, nullable=COLUMNS)
SOURCE = lh.Source(
    "bronze.events",
    columns={"id": int, "ts": datetime, "due": datetime, "k": int, "v": int, "gone": bool},
)
EVENTS = lh.Table(
    "silver.events",
    schema=schema(id=int, day=date, ts=datetime, due=datetime, k=int, v=int, nullable=["due"]),
    inputs=[SOURCE],
    sql="SELECT id, ts::DATE AS day, ts, due, k, v, gone FROM bronze.events",
    key="id",
    deleted="gone",
    event_time="ts",
)
# The engine keeps the two hours of one name apart, and DuckDB's own date_trunc does not.
MACROS = """
    CREATE MACRO start_of(unit, t) AS t - (t::TIMESTAMP - date_trunc(unit, t::TIMESTAMP));
    CREATE SCHEMA silver; CREATE SCHEMA gold;
"""


@dataclass
class Case:
    """One random table."""

    name: str
    sql: str
    grain: str
    placed_by: str
    reads: list[str]

    def declaration(self):
        options = {"sql": self.sql, "grain": self.grain, "partition_by": self.placed_by}
        return lh.Table(self.name, schema=SHAPE, inputs=self.reads, **options)


@dataclass
class Outcome:
    cases: int = 0
    narrow: int = 0  # those that read less than the whole of some input
    spared: int = 0  # times that one was not rebuilt for a change to a column
    faults: dict[str, str] = field(default_factory=dict)  # by table


class History:
    """Everything follows from the seed."""

    def __init__(self, seed):
        self.random, self.seed = Random(seed), seed
        zone, start, change = CALENDARS[seed % len(CALENDARS)]
        self.zone, self.change = ZoneInfo(zone), datetime.fromisoformat(change)
        self.days = [date.fromisoformat(start) + timedelta(n) for n in range(DAYS)]
        self.events, self.cases, self.files, self.columns = {}, [], 0, "due, k, v"
        self.db = duckdb.connect(config={"threads": 1})
        self.db.execute(f"SET TimeZone = '{zone}'; {MACROS}")
        for grain in set(GRAINS):
            self.list_partitions(grain)

    def run(self, home, count):
        """Build `count` tables through the history, and compare after each full build."""
        lines = [self.put(n) for n in range(36)]
        self.load_events()
        while len(self.cases) < count:
            self.add_case()
        tables = [EVENTS, *(case.declaration() for case in self.cases)]
        lake = Lake.of(home, tables, str(self.days[0]), str(self.days[-1]), self.zone.key)
        lake.now = datetime(2022, 1, 1, tzinfo=UTC)
        shapes = [
            [window.shape for window in lake.workspace.tables[case.name].windows.inputs]
            for case in self.cases
        ]
        outcome = Outcome(count, sum(not all(s.is_whole for s in each) for each in shapes))
        for step in range(3):
            self.deliver(lake, lines)
            if step == 0:  # a day that is built alone sees nothing but its window
                day = self.change.astimezone(self.zone).date()
                self.build(lake, [day + timedelta(self.random.choice([-1, 0, 0, 1]))] * 2)
            elif self.random.random() < 0.25:
                self.build(lake, sorted(self.random.choices(self.days, k=2)))
            outcome.faults = self.compare(lake, self.build(lake)) | outcome.faults
            lines = [self.revise() for _ in range(self.random.choice([2, 3, 4]))]
        self.deliver(lake, lines)  # which the oracle has, and may have deleted a row
        for change in (self.change_a_column, self.change_the_code):
            change(lake)
            result = self.build(lake)
            outcome.spared += sum(case.name not in result.built for case in self.cases)
            outcome.faults = self.compare(lake, result) | outcome.faults
        self.db.close()
        return outcome

    # The deliveries

    def moment(self):
        """A time in the calendar, often just by a midnight or by the change of the clocks."""
        random, (start, end) = self.random, (self.midnight(self.days[n]) for n in (0, -1))
        around = random.choice(
            [
                self.midnight(random.choice(self.days)),
                self.change + timedelta(days=random.choice([0, 0, -1, 1, -2, 2])),
                start + random.randrange(DAYS * 48) * timedelta(minutes=30),
            ]
        )
        found = around + timedelta(minutes=random.choice([0, 0, -1, 1, -30, 30, -60, 60, 90]))
        return found if start <= found < end + timedelta(hours=23) else self.moment()

    def midnight(self, day):
        return datetime.combine(day, time(), self.zone).astimezone(UTC)

    def put(self, id, ts=None):
        ts = ts or self.moment()
        due = self.random.choice([None, self.moment(), ts + timedelta(hours=20)])
        self.events[id] = (ts, due, self.random.randrange(3), self.random.randrange(1, 1000))
        return ",".join(map(str, (id, ts, due or "", *self.events[id][2:], "")))

    def revise(self):
        id = self.random.choice(list(self.events))
        match self.random.choice(["late", "corrected", "moved", "deleted"]):
            case "late":
                return self.put(max(self.events) + 1)
            case "corrected":
                return self.put(id, self.events[id][0])
            case "moved":
                return self.put(id)
        return f"{id},{self.events.pop(id)[0]},,0,0,true"

    def change_a_column(self, lake):
        """Deliver every row again, with other values in one column."""
        position, lines = self.random.choice([1, 2, 3]), []
        values = [row[position] for row in self.events.values()]
        for id, value in zip(self.events, self.random.sample(values, len(values)), strict=True):
            row = self.events[id] = (
                *self.events[id][:position],
                value,
                *self.events[id][position + 1 :],
            )
            lines.append(",".join(map(str, (id, row[0], row[1] or "", *row[2:], ""))))
        self.deliver(lake, lines)

    def change_the_code(self, lake):
        """Work one of the events' columns out another way."""
        edits = {"due": "due + INTERVAL 5 HOURS", "k": "(k + 1) % 3", "v": "v * 2"}
        name = self.random.choice(list(edits))
        self.columns = ", ".join(f"{edits[n]} AS {n}" if n == name else n for n in edits)
        events = replace(EVENTS, sql=EVENTS.sql.replace("due, k, v", self.columns))
        lake.declare(events, *(case.declaration() for case in self.cases))
        self.load_events()

    def deliver(self, lake, lines):
        self.files += 1
        lake.land(f"events/{self.days[-1]}-{self.files}.csv", ",".join(SOURCE.columns), *lines)
        self.load_events()

    def build(self, lake, days=None):
        rows = self.random.choice([12, 30, 100_000, 100_000])  # to a batch
        small = patch.object(resources, "batch_bytes", lambda _: rows * resources.ROW_BYTES)
        # Rows are read through the release, so the Delta logs and views would only cost time.
        with small, patch.object(loop, "update_serving"):
            return lake.build(days=days)

    # The oracle

    def list_partitions(self, grain):
        first, last = self.days[0], self.days[-1] + timedelta(1)
        if grain == "hour":
            start, step = self.midnight(first), timedelta(minutes=15)
            times = (start + n * step for n in range((self.midnight(last) - start) // step + 1))
            edges = [t for t in times if t.astimezone(self.zone).minute == 0 or t == self.change]
        else:
            days = [first + timedelta(n) for n in range(-31, DAYS + 32)]
            is_edge = {"week": lambda d: d.weekday() == 0, "month": lambda d: d.day == 1}
            days = list(filter(is_edge.get(grain), days))
            low, high = max(d for d in days if d <= first), min(d for d in days if d >= last)
            edges = [self.midnight(day) for day in days if low <= day <= high]
        self.db.register("edges", pl.DataFrame({"starts_at": edges[:-1], "ends_at": edges[1:]}))
        self.db.execute(f"CREATE TABLE {grain}s AS SELECT starts_at::DATE AS day, * FROM edges")

    def load_events(self):
        types = dict(zip(COLUMNS[1:], [pl.Datetime("us", "UTC")] * 2 + [pl.Int64] * 2, strict=True))
        self.db.register("given", pl.DataFrame(list(self.events.values()), types, orient="row"))
        self.db.execute(
            "CREATE OR REPLACE TABLE silver.events AS "
            f"SELECT ts::DATE AS day, ts, {self.columns} FROM given"
        )

    def expected(self, case):
        """Run a table's SQL over all its inputs' rows, and keep those in the calendar."""
        sql = case.sql.replace("FROM partitions", f"FROM {case.grain}s")
        for unit in ("hour", "minute"):
            sql = sql.replace(f"date_trunc('{unit}'", f"start_of('{unit}'")
        start, end = "min(starts_at)", "max(ends_at)"
        cast = "::DATE" * (case.placed_by == "day")
        start, end = (f"(SELECT {edge}{cast} FROM {case.grain}s)" for edge in (start, end))
        self.db.execute(
            f"CREATE OR REPLACE TABLE {case.name} AS {sql}; "
            f"DELETE FROM {case.name} WHERE {case.placed_by} < {start} OR {case.placed_by} >= {end}"
        )
        return _counted(self.db.sql(f"FROM {case.name}").pl())

    def add_case(self):
        """Add a random table, unless DuckDB refuses its SQL or it has too few or too many rows."""
        random, grain = self.random, self.random.choice(GRAINS)
        placed_by = "ts" if grain == "hour" else random.choice(["day", "day", "day", "ts"])
        earlier = [case.name for case in self.cases if case.reads == [EVENTS.name]]
        inputs = [EVENTS.name]
        if earlier and random.random() < 0.4:
            inputs = [random.choice(earlier), *inputs * random.randrange(2)]
        tables = [self.some_columns_of(name) for name in inputs]
        sql = Queries(random, tables).query(placed_by)
        reads = [name for name in inputs if name in sql]
        case = Case(f"gold.t{len(self.cases):03}", sql, grain, placed_by, reads)
        try:
            if 0 < self.expected(case).total() <= MAX_ROWS:
                self.cases.append(case)
        except (duckdb.BinderException, duckdb.NotImplementedException):
            pass

    def some_columns_of(self, table):
        """A table as a query reads it: often with something else in the place of one column."""
        others = {"due": "ts", "k": self.random.choice(["1::BIGINT", "v % 3"]), "v": "k + 1"}
        name = self.random.choice([*others, None, None])
        if name is None and table != EVENTS.name:
            return table
        listed = ", ".join(f"{others[n]} AS {n}" if n == name else n for n in COLUMNS)
        return f"(SELECT {listed} FROM {table})"

    def compare(self, lake, result):
        faults, release = {}, lake.workspace.log.latest()
        for case in self.cases:
            rows = release.table(case.name).rows(lake.workspace.log.store).lazy().collect()
            ours, theirs = _counted(rows), self.expected(case)
            if ours != theirs:
                held = next(iter(result.held_because.get(case.name, {}).values()), "")
                faults[case.name] = (
                    f"seed {self.seed} in {self.zone}, {case}: "
                    f"has {list(ours - theirs)[:2]}, lacks {list(theirs - ours)[:2]}. {held}"
                )
        # A table that reads a wrong one is not at fault itself.
        blameless = {case.name for case in self.cases if faults.keys() & case.reads}
        return {name: fault for name, fault in faults.items() if name not in blameless}


def _counted(rows):
    instants = pl.col("ts", "due").dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return Counter(rows.select(COLUMNS).with_columns(instants).rows())
