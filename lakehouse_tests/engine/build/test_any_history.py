"""Whatever is delivered, and in whatever steps it is built, the tables end up the same.

HISTORIES=2000 runs more of them than CI does.
"""

import os
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import lakehouse as lh
from lakehouse.engine.audit.accounts import account
from lakehouse.engine.commit import serving
from lakehouse_tests.lakes import Lake
from lakehouse_tests.orders import ORDERS, order, orders, send, totals

DAYS = range(1, 7)
HORIZON = 1  # days


@pytest.fixture(autouse=True)
def without_views_file(monkeypatch):
    """Nothing here reads it, and writing it would take a quarter of the time."""
    monkeypatch.setattr(serving, "refresh_views_file", lambda *_: None)


@dataclass(frozen=True)
class Row:
    id: str
    day: int
    amount: int
    version: int
    deleted: bool = False


@dataclass(frozen=True)
class Rules:
    grouped: bool
    versioned: bool
    lateness: str
    minimum: int = 0
    factor: int = 1
    max_invalid: float = 0.4


@cache
def project(rules):
    reverse = ["amount"] if rules.lateness == "correct" else []
    silver = orders(
        rules.minimum,
        lh.Contract(max_invalid=rules.max_invalid),
        deleted="deleted",
        lateness=lh.Lateness(f"{HORIZON}d", rules.lateness, reverse=reverse),
        **{"group" if rules.grouped else "key": "id"},
        **({"version": "version"} if rules.versioned else {}),
    )
    sql = f"SELECT day, sum(amount) * {rules.factor} AS total FROM {ORDERS} GROUP BY day"
    daily = totals("gold.daily", silver, sql)
    sql = "SELECT p.day, sum(total) AS total FROM partitions p, gold.daily d"
    window = totals(
        "gold.window", lh.trailing(daily, days=2), f"{sql} WHERE p.day - d.day IN (0, 1) GROUP BY 1"
    )
    return lh.Project([window], start="2011-03-01", end=f"2011-03-{DAYS[-1]:02d}")


def model(files, rules):
    """Silver's (id, day, amount), by playing the files through in order."""
    booked, standing, versions = [], defaultdict(list), {}
    for (arrival, _), rows in sorted(files.items()):
        winners = defaultdict(list)
        closed = {
            key for key in standing if any(arrival - day > HORIZON for _, day, _ in standing[key])
        }
        for row in rows:
            is_late = arrival - row.day > HORIZON
            is_refused = rules.lateness == "quarantine" and (is_late or row.id in closed)
            if (row.deleted or row.amount >= rules.minimum) and not is_refused:
                version = row.version if rules.versioned else 0
                if version >= versions.get(row.id, 0):
                    if version > versions.get(row.id, 0) or not rules.grouped:
                        winners[row.id] = []
                    versions[row.id] = version
                    day = arrival if is_late and rules.lateness == "correct" else row.day
                    winners[row.id] += [] if row.deleted else [(row.id, day, row.amount)]
        for key, new in winners.items():
            for _, day, amount in standing[key]:
                if rules.lateness == "correct" and arrival - day > HORIZON:
                    booked += [(key, day, amount), (key, arrival, -amount)]
            standing[key] = new
    return sorted(booked + [row for rows in standing.values() for row in rows])


days = st.sampled_from(DAYS)
amounts = st.integers(-2, 9)
new_rows = st.lists(
    st.builds(Row, st.sampled_from("abcde"), days, amounts, st.integers(1, 3)), max_size=4
)


class AnyHistory(RuleBasedStateMachine):
    folder = None

    @initialize(
        rules=st.builds(
            Rules,
            st.booleans(),
            st.booleans(),
            st.sampled_from(["revise", "correct", "quarantine"]),
        ),
        rows=new_rows,
    )
    def start(self, rules, rows):
        self.folder, self.rules, self.files = Path(mkdtemp()), rules, {}
        self.lake = Lake(self.folder / "stepwise", project(rules))
        self.deliver(1, rows)

    def delivered(self):
        return [row for rows in self.files.values() for row in rows]

    def write(self, lake, name):
        lines = (order(r.id, r.day, r.amount, r.version, r.deleted) for r in self.files[name])
        send(lake, f"2011-03-{name[0]:02d}-{name[1]}", *lines)

    @rule(arrival=days, rows=new_rows)
    def deliver(self, arrival, rows):
        name = (arrival, len(self.files))
        self.files[name] = rows
        self.write(self.lake, name)

    @precondition(lambda self: self.delivered())
    @rule(data=st.data(), arrival=days, how=st.sampled_from(["correct", "move", "delete"]))
    def revise(self, data, arrival, how):
        row = data.draw(st.sampled_from(self.delivered()))
        day = data.draw(days) if how == "move" else row.day
        amount = data.draw(amounts) if how == "correct" else row.amount
        self.deliver(arrival, [Row(row.id, day, amount, row.version + 1, how == "delete")])

    @rule(data=st.data(), rows=new_rows)
    def overwrite(self, data, rows):
        name = data.draw(st.sampled_from(sorted(self.files)))
        self.files[name] = rows
        self.write(self.lake, name)

    @rule(change=st.sampled_from([{"minimum": 0}, {"minimum": 3}, {"factor": 1}, {"factor": 2}]))
    def change_code(self, change):
        self.rules = replace(self.rules, **change)
        self.lake.use(project(self.rules))

    @rule(
        ends=st.tuples(days, days),
        select=st.sampled_from(["*", "*", "+silver.orders", "silver.orders+"]),
    )
    def build(self, ends, select):
        self.lake.build(select, days=sorted(ends))
        self.check_what_readers_see()

    @rule()
    def build_everything(self):
        self.build((DAYS[0], DAYS[-1]), "*")

    def check_what_readers_see(self):
        workspace = self.lake.workspace
        release = workspace.current_release()
        assert (
            account(workspace.tables[ORDERS], release, workspace.calendar(release)).unaccounted == 0
        )
        if not self.rules.grouped and self.rules.lateness != "correct":
            assert set(Counter(key for key, *_ in published(self.lake, ORDERS)).values()) <= {1}

    def teardown(self):
        if self.folder is None:
            return
        try:
            if not self.lake.build().passed:
                self.change_code({"max_invalid": 1})
                assert self.lake.build().passed
            self.compare_with_replay_and_model()
        finally:
            shutil.rmtree(self.folder)

    def compare_with_replay_and_model(self):
        replayed = Lake(self.folder / "replayed", project(self.rules))
        for name in self.files:
            self.write(replayed, name)
        replayed.build()
        ours, theirs = (
            {k: d for k, d in lake.digests().items() if k[0] != "bronze.orders"}
            for lake in (self.lake, replayed)
        )
        assert ours == theirs

        silver, daily = model(self.files, self.rules), defaultdict(int)
        for _, day, amount in silver:
            daily[day] += amount * self.rules.factor
        window = {
            d: daily.get(d, 0) + daily.get(d - 1, 0) for d in DAYS if daily.keys() & {d, d - 1}
        }
        assert published(self.lake, ORDERS) == silver
        assert dict(published(self.lake, "gold.daily")) == daily
        assert dict(published(self.lake, "gold.window")) == window
        parts = [
            part
            for name in self.lake.workspace.tables
            for part in self.lake.state(name).partitions.values()
        ]
        assert not any(part.links or part.gaps for part in parts)


def published(lake, table):
    rows = lake.state(table).rows(lake.workspace.log.store).lazy().collect().to_dicts()
    if table == ORDERS:
        return sorted((row["id"], row["day"].day, row["amount"]) for row in rows)
    return [(row["day"].day, row["total"]) for row in rows]


TestAnyHistory = seed(int(os.getenv("SEED", "1")))(AnyHistory).TestCase
TestAnyHistory.settings = settings(
    max_examples=int(os.getenv("HISTORIES", "15")),
    stateful_step_count=12,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking a story of builds takes many minutes
    suppress_health_check=list(HealthCheck),
)
