"""Digests by column, against projections that plain Python makes."""

from collections import Counter
from datetime import date
from decimal import Decimal
from itertools import combinations, product
from random import Random

import polars as pl
import pytest

import lakehouse as lh
from lakehouse import column_digests
from lakehouse.column_digests import RunningDigests, digests_by_column
from lakehouse.digests import digest
from lakehouse_tests.lakes import MAY_CHANGE, Lake, schema
from lakehouse_tests.orders import ORDERS, order, orders, send, totals
from lakehouse_tests.test_hashing import ROWS

VALUES = {
    "id": (pl.Int64, [0, 1, 2, 3, 2**40, -(2**63), None]),
    "text": (pl.String, ["", "a", None]),
    "ratio": (pl.Float64, [1.0, -1.0, 2.0, -2.0]),
    "money": (pl.Decimal(38, 2), [Decimal(0), Decimal(-1), Decimal(2**64) / 100]),
    "flag": (pl.Boolean, [True, False]),
}
NAMES = list(VALUES)
SUBSETS = [own for size in (1, 2, 3) for own in combinations(NAMES, size)]


def frame(rows):
    return pl.DataFrame(rows, schema={name: kind for name, (kind, _) in VALUES.items()})


def variants(chance):
    """Some rows, and copies in which one column's values are changed or swapped."""
    count = chance.randint(1, 6)
    rows = [{n: chance.choice(values) for n, (_, values) in VALUES.items()} for _ in range(count)]
    yield rows
    for name, swaps in product(NAMES, (True, False)):
        other, (a, b) = [dict(row) for row in rows], chance.choices(range(count), k=2)
        if swaps:
            other[a][name], other[b][name] = rows[b][name], rows[a][name]
        else:
            other[a][name], other[b][name] = chance.choices(VALUES[name][1], k=2)
        yield chance.sample(other, count)


def projection(rows, names):
    return frozenset(Counter(tuple(row[name] for name in names) for row in rows).items())


def of_each(partitions, key, change=lambda rows: rows):
    rows = change(frame([row for own in partitions for row in own]))
    return digests_by_column(rows, list(map(len, partitions)), key)


def partitions_of(seed, key):
    chance = Random(seed)
    found = [rows for _ in range(120) for rows in variants(chance)]
    return [rows for rows in found if not key or len(projection(rows, key)) == len(rows)]


KEYS = pytest.mark.parametrize("key", [(), ("id",), ("ratio", "id")])


@KEYS
def test_equal_digests_of_some_columns_mean_equal_rows_of_those(key):
    partitions = partitions_of(1, key)
    hashed, spared = of_each(partitions, key), 0
    for names in SUBSETS:
        seen = {}
        for rows, (whole, columns) in zip(partitions, hashed, strict=True):
            own = projection(rows, names)
            first = seen.setdefault(tuple(map(columns.get, names)), (own, whole))
            assert first[0] == own, (names, rows)
            spared += first[1] != whole
    assert spared > 1_000  # times that other columns differed, and the digests saw past them


def test_with_a_key_a_column_changes_only_with_its_own_values_or_the_keys():
    partitions = partitions_of(2, ["id"])
    for name in NAMES:
        pairs = zip(partitions, of_each(partitions, ["id"]), strict=True)
        found = {(projection(rows, ["id", name]), each.columns[name]) for rows, each in pairs}
        assert len(found) == len(dict(found))


@KEYS
def test_a_column_on_the_right_changes_no_other(key):
    partitions = partitions_of(3, key)
    wider = of_each(partitions, key, lambda rows: rows.with_columns(new=pl.int_range(pl.len())))
    for before, after in zip(of_each(partitions, key), wider, strict=True):
        assert before.columns.items() < after.columns.items()


@KEYS
def test_neither_batches_nor_the_order_of_rows_matter(key, monkeypatch):
    monkeypatch.setattr(column_digests, "_SEARCHED_ROWS", 3)  # so that some are too many
    partitions = partitions_of(4, key)[:150:10]
    for rows, together in zip(partitions, of_each(partitions, key), strict=True):
        running = RunningDigests(key)
        for piece in (frame([]), *frame(rows[::-1]).iter_slices(2), frame([])):
            running.add(piece)
        assert running.value == together
        assert together.whole == digest(frame(rows))


def test_with_no_key_the_first_columns_that_tell_rows_apart_stand_for_one():
    rows = pl.DataFrame({"day": [1, 1], "country": ["a", "b"], "sum": [5, 6], "count": [1, 2]})
    both = pl.concat([rows, rows.with_columns(pl.col("sum").reverse())])
    before, after = (each.columns for each in digests_by_column(both, [2, 2], ()))
    assert [name for name in before if before[name] != after[name]] == ["sum"]


def test_two_changes_of_sign_do_not_cancel():
    signs = [(1.0, -1.0), (-1.0, 1.0), (1.0, 1.0), (-1.0, -1.0)]
    rows = [(2 * n + m, pair[m]) for n in range(500) for pair in signs for m in (0, 1)]
    rows = pl.DataFrame(rows, schema=["id", "ratio"], orient="row")
    found = digests_by_column(rows, [2] * 2_000, ["id"])
    assert len({each.columns["ratio"] for each in found}) == 2_000


def test_column_digests_do_not_change_with_library_versions():
    found = [digests_by_column(ROWS, [3], key)[0].columns["flag"] for key in ((), ["number"])]
    assert found == ["060e68e82549eb66", "015c245ba50efbca"]


def unchanged(lake, table):
    found = lake.cli("diff", "--json").json["tables"]
    return next(each["unchanged_columns"] for each in found if each["table"] == table)


def test_diff_names_the_columns_that_a_swap_left_alone(tmp_path):
    lake = Lake.of(tmp_path, [orders(key="id")])
    send(lake, 1, order("a", 1, 5), order("b", 1, 2))
    lake.build()
    send(lake, 2, order("a", 1, 2), order("b", 1, 5))
    lake.build()
    assert unchanged(lake, ORDERS) == ["day", "id", "placed"]
    assert "Unchanged columns: day, id, placed\n" in lake.cli("diff").out


def test_a_new_column_leaves_the_published_digests_of_the_others(tmp_path):
    lake = Lake.of(tmp_path, [totals("gold.totals", orders())])
    send(lake, 1, order("a", 1, 5), order("b", 1, 2))
    lake.build()
    sql = f"SELECT day, sum(amount) AS total, count(*) AS n FROM {ORDERS} GROUP BY day"
    columns = schema(day=date, total=int, n=int)
    lake.declare(totals("gold.totals", orders(), sql, schema=columns, contract=MAY_CHANGE))
    lake.build()
    assert unchanged(lake, "gold.totals") == ["day", "total"]


def test_where_a_key_repeats_all_columns_count(tmp_path):
    sql, columns = f"SELECT day, amount FROM {ORDERS}", schema(day=date, amount=int)
    contract = lh.Contract(severity={"unique_key": "warning"})
    table = totals("gold.each", orders(), sql, schema=columns, key="day", contract=contract)
    lake = Lake.of(tmp_path, [table])
    send(lake, 1, order("a", 1, 5), order("b", 1, 2), order("c", 2, 1))
    lake.build()
    repeated, unique = lake.state("gold.each").filled.values()
    assert repeated.digest_of(["day"]) == repeated.digest
    assert unique.digest_of(["day"]) != unique.digest
