"""Whatever environments are built and promoted, production equals a clean build of its own code.

HISTORIES=2000 runs more of them than CI does.
"""

import os
from contextlib import suppress
from functools import cache, partial
from random import Random

import pytest

import lakehouse as lh
from lakehouse.errors import RefusedError
from lakehouse.operations.environments import drop_environment
from lakehouse.operations.maintain import maintain
from lakehouse.operations.rollback import rollback
from lakehouse_tests.lakes import Lake
from lakehouse_tests.orders import SOURCE, order, send
from lakehouse_tests.storage.faults import Killed, failing_at

DAYS = range(1, 5)
FIRST = int(os.getenv("SEED", "0"))


@cache
def project(fee, factor, has_extra):
    extra = ", amount % 2 AS odd" * has_extra
    sql = f"SELECT placed::DATE AS day, id, amount + {fee} AS amount{extra} FROM bronze.orders"
    free = {"contract": lh.Contract(compatibility=None, volume=None)}
    tables = [
        lh.Table("silver.orders", sql=sql, key="id", **free),
        lh.Table(
            "gold.daily",
            sql=f"SELECT day, sum(amount) * {factor} AS total FROM silver.orders GROUP BY 1",
            **free,
        ),
        lh.Table(
            "gold.counts",
            sql="SELECT day, count(id) AS orders FROM silver.orders GROUP BY 1",
            **free,
        ),
        lh.Table(
            "gold.running",
            sql="SELECT day, sum(total) OVER (ORDER BY day) AS total FROM gold.daily",
            **free,
        ),
    ]
    return lh.Project([SOURCE, *tables], start="2011-03-01", end="2011-03-04", keep_releases="0d")


def expected(orders, code):
    """Each table's rows, in plain Python."""
    fee, factor, _ = code
    days = sorted({day for day, _ in orders.values()})
    amounts = {day: [a + fee for own, a in orders.values() if own == day] for day in days}
    totals = {day: sum(amounts[day]) * factor for day in days}
    return {
        "SELECT day(day), id, amount FROM silver.orders": sorted(
            (day, id, amount + fee) for id, (day, amount) in orders.items()
        ),
        "SELECT day(day), total FROM gold.daily": list(totals.items()),
        "SELECT day(day), orders FROM gold.counts": [(day, len(amounts[day])) for day in days],
        "SELECT day(day), total FROM gold.running": [
            (day, sum(totals[own] for own in days if own <= day)) for day in days
        ],
    }


class Story:
    def __init__(self, folder, seed):
        self.random, self.code = Random(seed), (0, 1, False)
        self.lake = Lake(folder / "data", project(*self.code))
        if seed % 2:
            self.lake.configure(environments=folder / "laptop")
        self.landed, self.files, self.environments = {}, 0, {}
        self.deliver()
        self.build()

    def use(self, code):
        self.lake.use(project(*code))
        return self.lake

    def assert_equal(self, lake, orders, code):
        wanted = expected(orders, code)
        assert {sql: sorted(lake.rows(sql)) for sql in wanted} == wanted

    def note(self, code):
        """Record what a release has just published."""

        self.code, self.published = code, dict(self.landed)

    def deliver(self):
        rows = {
            id: (self.random.choice(DAYS), self.random.randrange(9))
            for id in self.random.sample("abcdef", 2)
        }
        self.files, self.landed = self.files + 1, self.landed | rows
        send(self.lake, f"2011-03-04-{self.files}", *(order(id, *row) for id, row in rows.items()))

    def build(self):
        assert self.use(self.code).build().passed
        self.note(self.code)

    def build_environment(self):
        name, pick = self.random.choice("xy"), self.random.choice
        code = pick(
            [
                self.environments.get(name, self.code),
                (pick([0, 1]), pick([1, 2]), pick([False, True])),
            ]
        )
        days = pick([None, None, sorted(self.random.choices(DAYS, k=2))])
        environment = self.use(code).environment_of(name)
        assert environment.build(days=days).passed
        self.environments[name] = code
        if days is None:
            self.assert_equal(environment, self.published, code)

    def promote(self):
        for name, code in self.random.sample(
            sorted(self.environments.items()), len(self.environments)
        )[:1]:
            with suppress(RefusedError):  # as it is if it would undo the other
                assert self.use(code).promote(name).passed
                self.note(code)

    def promote_and_roll_back(self):
        self.build()
        number, code = self.lake.workspace.log.latest_number(), self.code
        self.promote()
        rollback(self.lake.workspace, number, "too soon")
        self.assert_equal(self.lake, self.published, code)
        self.code = code
        assert self.use(code).build(force=True).passed

    def maintain(self):
        maintain(self.use(self.code).workspace, dry_run=False)

    def drop(self):
        if name := min(self.environments, default=None):
            drop_environment(self.lake.workspace.settings, name)
            del self.environments[name]

    def kill(self):
        """Kill a promotion or an environment's build at some step, and see what stands."""
        for name, code in sorted(self.environments.items())[:1]:
            lake, number = self.use(code), self.lake.workspace.log.latest_number()
            work = self.random.choice(
                [partial(lake.promote, name), lake.environment_of(name).build]
            )
            # It may end before that step, and `failing_at` then says that no fault fired.
            with (
                suppress(Killed, RefusedError, AssertionError),
                failing_at(self.random.randrange(25)),
            ):
                work()
            if self.use(code).workspace.log.latest_number() > number:
                self.note(code)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.getenv("HISTORIES", "2"))))
def test_production_always_equals_a_clean_build_of_its_own_code(tmp_path, seed):
    story = Story(tmp_path, seed)
    steps = [story.deliver, story.build, story.build_environment, story.promote] * 2
    steps += [
        story.build_environment,
        story.promote_and_roll_back,
        story.maintain,
        story.drop,
        story.kill,
    ]
    for step in [story.build_environment, *story.random.sample(steps, len(steps))]:
        step()
        story.assert_equal(story.lake, story.published, story.code)
    story.build()
    assert story.lake.delta("gold.daily")["total"].sum() == story.lake.value(
        "SELECT sum(total) FROM gold.daily"
    )
    assert story.lake.cli_of_project("check", "--deep").status == 0
