"""What Pandera declares unique is unique in the whole table, not only in each partition."""

from datetime import date
from unittest.mock import patch

import pandera.polars as pa
import pytest

import lakehouse as lh
from lakehouse.engine.compile.project import CompiledProject
from lakehouse_tests.lakes import march
from lakehouse_tests.orders import ORDERS, SOURCE, order, send, standing


def orders(unique=None, is_unique=False, **options):
    columns = {
        "day": pa.Column(date),
        "id": pa.Column(str),
        "amount": pa.Column(int, unique=is_unique, nullable=True),
    }
    sql = "SELECT placed::DATE AS day, id, amount FROM bronze.orders"
    declared = pa.DataFrameSchema(columns, unique=unique)
    return lh.Table(ORDERS, schema=declared, inputs=[SOURCE], sql=sql, **options)


@pytest.mark.parametrize(
    ("table", "amount", "sample"),
    [
        (orders(is_unique=True, key="id"), 5, "amount = 5"),
        (orders(is_unique=True), "", "amount = null"),
        (orders(["id", "amount"]), 5, "id, amount = (a, 5)"),
        (orders([["day", "id"], ["amount"]]), 5, "amount = 5"),
    ],
)
def test_a_value_on_a_second_day_holds_that_day_until_it_is_fixed(lake_for, table, amount, sample):
    lake = lake_for(table, end="2011-03-02")
    send(lake, 1, order("a", 1, amount))
    send(lake, 2, order("b" if table.key else "a", 2, amount))

    result = lake.build()
    assert result.held == {ORDERS: march(2)}
    assert f"such as {sample} in 2011-03-01" in result.problems[0]
    assert standing(lake) == [("a", 1, amount or None)]

    send(lake, 1, order("a", 1, 6))
    assert lake.build().passed
    assert len(standing(lake)) == 2


def test_a_row_that_moves_to_another_day_takes_its_value_along(lake_for):
    lake = lake_for(orders(is_unique=True, key="id"), end="2011-03-03")
    send(lake, 2, order("a", 2, 5))
    lake.build()
    send(lake, 3, order("a", 1, 5))
    assert lake.build().passed
    assert standing(lake) == [("a", 1, 5)]


def test_a_booked_correction_may_repeat_the_value_that_it_corrects(lake_for):
    lateness = lh.Lateness("1d", "correct", reverse=["amount"])
    lake = lake_for(orders(is_unique=True, key="id", lateness=lateness), end="2011-03-05")
    send(lake, 1, order("a", 1, 5))
    send(lake, 5, order("a", 2, 5))
    assert lake.build().passed
    assert (5, 5) in [(day, amount) for _, day, amount in standing(lake)]


def before_the_upgrade():
    """Patch the engine to be as it was when only `key=` was checked across partitions."""
    return (
        patch(f"lakehouse.{module}.keys_across", return_value=[])
        for module in ("contracts.catalog", "engine.compile.hashes")
    )


def test_an_older_lake_is_checked_again_and_not_rebuilt(lake_for):
    terms, hashes = before_the_upgrade()
    with terms, hashes:
        lake = lake_for(orders(is_unique=True), end="2011-03-03")
        send(lake, 3, order("a", 1, 5), order("b", 2, 5), order("c", 3, 6))
        assert lake.build().passed
    files = lake.files(ORDERS)
    lake.declare(orders(is_unique=True))

    result = lake.build()

    assert result.built == {}
    assert "such as amount = 5" in result.problems[0]
    assert march(2)[0] in result.held[ORDERS]
    assert march(3)[0] not in result.held[ORDERS]
    assert lake.files(ORDERS) == files

    send(lake, 3, order("a", 1, 5), order("b", 2, 7), order("c", 3, 6))
    assert lake.build().passed
    assert lake.plan() == {}


@pytest.mark.parametrize(
    "options", [{"unique": ["day", "id"]}, {"unique": ["id", "amount"], "key": "id"}]
)
def test_a_rule_that_cannot_fail_across_partitions_changes_no_hash(options):
    def hashes():
        table = CompiledProject(lh.Project([orders(**options)], start="2011-03-01"))[ORDERS]
        return table.code_hash, table.contract_hash, table.limits

    terms, hashing = before_the_upgrade()
    with terms, hashing:
        before = hashes()
    assert hashes() == before
