"""A Polars function gives each partition the result of exactly its own window."""

from collections import Counter
from datetime import date

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.engine.compile.polars_query import PolarsQuery
from lakehouse.storage.data import file_sets
from lakehouse_tests.lakes import schema
from lakehouse_tests.orders import ORDERS, order, orders, send

AMOUNTS = {day: [day * 100 + n for n in range(day * 5)] for day in (1, 2, 3, 5, 6, 9)}


def with_total(rows):
    return rows.select("day", "amount", total=pl.col("amount").sum())


def lake_of(lake_for, read):
    columns = schema(day=date, amount=int, total=int)
    lake = lake_for(lh.Table("gold.t", schema=columns, inputs=[read], polars=with_total))
    send(lake, 9, *(order(n, day, n) for day, amounts in AMOUNTS.items() for n in amounts))
    lake.build(f"+{ORDERS}")
    return lake


@pytest.mark.parametrize("memory", [2**30, 8_000], ids=["loaded", "scanned"])
@pytest.mark.parametrize(
    ("read", "back"), [(orders(), 0), (lh.trailing(orders(), days=3), 2), (lh.to_date(orders()), 9)]
)
def test_each_day_gets_its_own_window(lake_for, read, back, memory):
    lake = lake_of(lake_for, read)
    lake.configure(memory=memory)
    lake.build("gold.t", days=(5, 5))  # which leaves a hole in the next batch
    lake.build("gold.t")

    assert lake.rows("SELECT day(day), amount, total FROM gold.t ORDER BY ALL") == [
        (day, amount, sum(sum(AMOUNTS.get(day - n, ())) for n in range(back + 1)))
        for day, amounts in AMOUNTS.items()
        for amount in amounts
    ]


def test_a_file_is_opened_once_for_all_the_windows_that_hold_it(lake_for, monkeypatch):
    lake, opened, scan = lake_of(lake_for, lh.to_date(orders())), Counter(), file_sets.scan
    monkeypatch.setattr(
        file_sets, "scan", lambda store, files: opened.update(files) or scan(store, files)
    )
    lake.build("gold.t")

    assert {opened[file] for files in lake.files(ORDERS).values() for file in files} == {1}


def test_the_outputs_of_long_windows_are_not_all_held_at_once(lake_for, monkeypatch):
    lake, held, run_each = lake_of(lake_for, lh.to_date(orders())), [], PolarsQuery.run_each

    def measured(*arguments):
        outputs = run_each(*arguments)
        held.append(sum(map(len, outputs)))
        return outputs

    monkeypatch.setattr(PolarsQuery, "run_each", measured)
    lake.configure(memory=600_000)
    lake.build("gold.t")

    assert max(held) < sum(held) / 2
