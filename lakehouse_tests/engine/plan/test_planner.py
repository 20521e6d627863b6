"""Planning from records in memory. No test here has a lake, a file or a clock."""

from dataclasses import replace
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec import structs

import lakehouse as lh
from lakehouse.engine.compile.project import CompiledProject
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.plan.chunks import first_chunk
from lakehouse.engine.plan.planner import Planner
from lakehouse.engine.plan.scope import Scope
from lakehouse.hashing import hash_of
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Hold, Partition, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey
from lakehouse_tests.lakes import schema

CALENDAR = Calendar(
    date(2011, 3, 1), date(2011, 3, 6), ZoneInfo("UTC"), datetime(2012, 1, 1, tzinfo=UTC)
)
SHAPE = schema(day=date, n=int)
SOURCE = lh.Source("bronze.events", columns={"day": date, "n": int})
EVENTS = lh.Table(
    "silver.events", schema=SHAPE, inputs=[SOURCE], sql="SELECT day, n FROM bronze.events"
)
DAILY = lh.Table("gold.daily", schema=SHAPE, inputs=[EVENTS], sql="FROM silver.events")
RECENT = lh.Table(
    "gold.recent",
    schema=SHAPE,
    inputs=[lh.trailing(EVENTS, days=3)],
    sql="SELECT p.day, count(*) AS n FROM partitions p "
    "JOIN silver.events e ON e.day BETWEEN p.day - 2 AND p.day GROUP BY ALL",
)


def day(number):
    return PartitionKey.parse(f"2011-03-{number:02d}")


def planner_of(*tables):
    return Planner(
        CompiledProject(lh.Project(list(tables), start="2011-03-01")), CALENDAR, strategy_for
    )


class Records(dict):
    """Each table's state, by name."""

    def table(self, name):
        return self.get(name, TableState())

    def with_partition(self, name, key, **changes):
        state = self.table(name)
        part = structs.replace(state.partition(key), **changes)
        return Records(self, **{name: replace(state, partitions={**state.partitions, key: part})})

    def with_other_rows(self, name, key):
        version = structs.replace(self.table(name).published[key], digest=hash_of("other rows"))
        return self.with_partition(name, key, published=version)


@pytest.fixture(scope="module")
def planner():
    return planner_of(DAILY, RECENT)


@pytest.fixture(scope="module")
def built(planner):
    """Records as if every partition had been built."""
    lake = Records()
    for name, table in planner.tables.items():
        steps = planner.stale(name, lake).values()
        versions = {s.partition: Version(s.fingerprint, hash_of(str(s.partition))) for s in steps}
        lake[name] = TableState(table.header, {k: Partition(k, v) for k, v in versions.items()})
    return lake


def reasons(steps):
    steps = steps.values() if isinstance(steps, dict) else steps
    return {step.partition.day.day: (step.action, step.reason) for step in steps}


def test_everything_is_missing_from_no_records(planner):
    assert reasons(planner.stale(DAILY.name, Records())) == dict.fromkeys(
        range(1, 7), ("build", "missing")
    )


def test_nothing_is_stale_once_it_is_built(planner, built):
    assert [planner.stale(name, built) for name in planner.tables] == [{}] * 4


def test_changed_rows_make_stale_exactly_the_windows_that_hold_them(planner, built):
    late = built.with_other_rows(EVENTS.name, day(2))
    step = ("build", "its input silver.events changed")
    assert reasons(planner.stale(DAILY.name, late)) == {2: step}
    assert reasons(planner.stale(RECENT.name, late)) == dict.fromkeys([2, 3, 4], step)


@pytest.mark.parametrize(
    ("change", "step"),
    [
        ({"sql": "FROM silver.events WHERE n > 0"}, ("build", "its code changed")),
        ({"contract": lh.Contract(volume=0.5)}, ("recheck", "its contract changed")),
        ({"sql": "from silver.events -- all of them"}, None),
    ],
)
def test_a_declaration_makes_stale_what_it_could_change(built, change, step):
    stale = planner_of(replace(DAILY, **change)).stale(DAILY.name, built)
    assert reasons(stale) == (dict.fromkeys(range(1, 7), step) if step else {})


def test_a_held_input_holds_the_same_day_and_leaves_wider_windows_incomplete(planner, built):
    fingerprint = built.table(EVENTS.name).published[day(5)].fingerprint
    held = built.with_partition(EVENTS.name, day(5), hold=Hold(fingerprint, "check", "bad rows"))
    assert reasons(planner.stale(DAILY.name, held)) == {
        5: ("hold", "its input silver.events is held")
    }
    assert planner.stale(RECENT.name, held) == {}
    assert planner.gaps.incomplete(planner.tables[RECENT.name], held) == {day(5), day(6)}


def test_a_range_takes_along_the_missing_days_that_its_windows_need(planner):
    scope = Scope((EVENTS.name, RECENT.name), CALENDAR.days(date(2011, 3, 4), date(2011, 3, 4)))
    requested = planner.requested(scope, Records())
    assert requested == {RECENT.name: {day(4)}, EVENTS.name: {day(2), day(3), day(4)}}


def test_a_build_takes_on_what_it_made_stale_but_not_what_was_stale_before(planner, built):
    before = built.with_other_rows(EVENTS.name, day(1))
    now = before.with_other_rows(EVENTS.name, day(5))
    assert list(reasons(planner.steps(DAILY.name, before, now, requested=set()))) == [5]


def test_linked_days_are_built_together(planner, built):
    lake = built.with_other_rows(EVENTS.name, day(1)).with_other_rows(EVENTS.name, day(6))
    assert list(reasons(planner.steps(DAILY.name, lake, lake, {day(1)}))) == [1]
    lake = lake.with_partition(DAILY.name, day(1), links=(day(6),))
    assert list(reasons(planner.steps(DAILY.name, lake, lake, {day(1)}))) == [1, 6]


def test_a_rolled_back_day_is_left_alone_until_it_is_forced(planner, built):
    lake = built.with_other_rows(EVENTS.name, day(3))
    wanted = planner.stale(DAILY.name, lake)[day(3)].fingerprint
    lake = lake.with_partition(DAILY.name, day(3), rolled_back_from=wanted.value)
    assert reasons(planner.stale(DAILY.name, lake)) == {3: ("stay_rolled_back", "rolled back")}
    assert reasons(planner.stale(DAILY.name, lake, forced={day(3)})) == {3: ("build", "forced")}


def test_a_chunk_counts_only_the_days_that_have_work(planner, built):
    lake, scope = built, Scope((DAILY.name,))
    for number in (1, 4, 6):
        lake = lake.with_other_rows(EVENTS.name, day(number))
    chunk = first_chunk(planner, lake, scope, set(), max_days=2, force=False)
    assert chunk.end == datetime(2011, 3, 6, tzinfo=UTC)
