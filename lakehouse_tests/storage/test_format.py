"""Lakes that earlier versions wrote. Never regenerate one: add another beside it."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from lakehouse.engine.check import find_damage
from lakehouse_tests.lakes import Lake
from lakehouse_tests.orders import ORDERS, order, orders, send, standing, totals

LAKES = Path(__file__).with_name("lakes")


def declared(home):
    return Lake.of(home, [totals("gold.totals", orders(key="id"))], end="2011-03-03")


@pytest.fixture(params=sorted(path.name for path in LAKES.iterdir()))
def old(request, tmp_path):
    shutil.copytree(LAKES / request.param, tmp_path / "data" / "lake")
    (tmp_path / "data" / "landing" / "orders").mkdir(parents=True)
    return declared(tmp_path / "data")


def test_an_old_lake_opens_whole_and_can_be_built_on(old):
    assert standing(old) == [("a", 2, 7), ("b", 1, 2), ("c", 1, 1)]
    assert old.rows("SELECT total FROM gold.totals", release=1) == [(8,)]
    assert old.rows("SELECT line, reason FROM meta.quarantine") == [
        (5, "amount: fails greater_than_or_equal_to(0)")
    ]
    assert old.rows("SELECT partition FROM meta.partitions WHERE status = 'held'") == []
    assert old.value("SELECT count(*) FROM meta.checks") > 0
    assert find_damage(old.workspace.log.latest(), old.workspace.tables) == []

    send(old, 3, order("b", 3, 4))
    assert old.build().passed
    assert standing(old) == [("a", 2, 7), ("b", 3, 4), ("c", 1, 1)]
    assert pl.read_delta(str(old.home / "lake" / ORDERS.replace(".", "/")))["amount"].sum() == 12


def test_a_newer_format_is_refused_clearly(old):
    manifest = old.home / "lake" / "_releases" / "0000000002.json"
    manifest.write_text(json.dumps({"format": 99, "release": "in another shape"}))

    ran = old.cli("query", "SELECT 1")

    assert (ran.status, "has format 99" in ran.err, "Upgrade lakehouse" in ran.err) == (
        2,
        True,
        True,
    )
