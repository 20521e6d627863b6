"""`volume` allows for weekdays, trend, closed days and small counts, in any order of building."""

import random
from dataclasses import replace
from datetime import date, timedelta

import pytest

import lakehouse as lh
from lakehouse.operations.rollback import rollback
from lakehouse_tests.benchmarks import volume
from lakehouse_tests.lakes import SILVER, Lake
from lakehouse_tests.orders import ORDERS, order, orders, send

MONDAY = date(2011, 1, 3)


def day(number):
    return MONDAY + timedelta(days=number)


def deliver(lake, name, counts):
    rows = (order(f"{n}-{i}", f"{day(n)} 12:00") for n, size in counts.items() for i in range(size))
    send(lake, name, *rows)


def lake_with(home, counts, **clauses):
    table = replace(orders(), contract=lh.Contract(**clauses))
    lake = Lake.of(home, [table], start=str(MONDAY), end=str(day(len(counts) - 1)))
    deliver(lake, "all", dict(enumerate(counts)))
    return lake


def verdicts(lake):
    parts = lake.workspace.log.latest().table(ORDERS).partitions.values()
    return {(p.key.day - MONDAY).days: v for p in parts for v in p.verdicts if v.check == "volume"}


def warned(lake):
    return sorted(number for number, verdict in verdicts(lake).items() if verdict.failed)


@pytest.fixture
def warns_on(tmp_path):
    def warns_on(counts, **clauses):
        lake = lake_with(tmp_path / "data", counts, **clauses)
        lake.build()
        return warned(lake)

    return warns_on


def test_a_quiet_weekend_is_learnt_in_a_week_and_an_odd_day_has_no_echo(warns_on):
    counts = [100, 104, 98, 101, 97, 30, 20] * 6
    counts[16], counts[22], counts[26] = 49, 208, 100  # the last is a Saturday as busy as a Friday
    assert [n for n in warns_on(counts) if n >= 7] == [16, 22, 26]


def test_growth_is_expected(warns_on):
    counts = [round(20 * 1.1**n) for n in range(35)]
    counts[30] //= 2
    assert [n for n in warns_on(counts, volume=0.2) if n >= 14] == [30]


def test_a_closure_warns_once_and_a_weekday_that_is_always_closed_only_the_first_time(warns_on):
    counts = [50, 50, 50, 50, 50, 50, 0] * 5
    counts[15:24] = [0] * 9
    assert warns_on(counts) == [6, 15]


def test_small_counts_seldom_warn(warns_on):
    chance = random.Random(1)
    counts = [sum(chance.random() < 0.04 for _ in range(100)) for _ in range(100)]
    assert len(warns_on(counts)) <= 5


def test_a_small_count_that_never_varies_is_watched(warns_on):
    assert warns_on([3] * 15 + [2, 3, 6, 0]) == [15, 17, 18]


@pytest.mark.parametrize("clauses", [{"volume": 0.25}, {"severity": {"volume": "warning"}}])
def test_a_declared_limit_is_not_widened_and_every_empty_day_breaks_it(warns_on, clauses):
    assert warns_on([3, 3, 3, 2, 3, 0, 0], **clauses) == [3, 5, 6]


@pytest.mark.parametrize("clauses", [{}, {"severity": {"volume": "error"}}])
def test_the_order_of_building_changes_no_verdict(tmp_path, clauses):
    chance = random.Random(2)
    counts = [chance.choice([38, 40, 42, 44, 40, 15, 90]) for _ in range(30)]
    at_once, in_parts = (lake_with(tmp_path / name, counts, **clauses) for name in "ab")
    at_once.build()
    for first, last in [(25, 29), (8, 15), (16, 24), (0, 7)]:
        in_parts.build(days=(day(first), day(last)))
    if clauses:  # an error outside the range is left stale
        in_parts.build()

    assert warned(at_once)
    assert verdicts(in_parts) == verdicts(at_once)
    assert in_parts.build().release is None


def test_late_rows_revise_later_warnings_and_so_does_their_rollback(tmp_path):
    lake = lake_with(tmp_path / "data", [20, 20, 20, 40])
    lake.build()
    assert warned(lake) == [3]

    send(lake, "late", *(order(f"{n}+{i}", f"{day(n)} 13:00") for n in range(3) for i in range(20)))
    result = lake.build()
    assert warned(lake) == []
    assert list(map(str, result.rechecked[ORDERS])) == [str(day(3))]
    assert lake.rows(
        "SELECT release, passed FROM meta.checks "
        f"WHERE check_name = 'volume' AND partition = '{day(3)}' ORDER BY ALL"
    ) == [(1, False), (2, True)]

    rollback(lake.workspace, 1, "the late file was wrong")
    assert warned(lake) == [3]


def test_the_real_year_seldom_warns(online_retail, tmp_path):
    workspace = volume.built("retail", tmp_path)
    for name in workspace.tables.models():
        assert len(volume.warned(workspace, name)) <= 0.05 * 374
    assert volume.caught(workspace, SILVER, 0.5) >= 0.5
    assert volume.caught(workspace, SILVER, 2) >= 0.5
