"""Lakes that earlier versions wrote. Never regenerate one: add another beside it."""

import io
import json
import shutil
import subprocess
import tarfile
from contextlib import suppress
from datetime import date

import polars as pl
import pytest

from lakehouse import concurrency
from lakehouse.monitoring import state
from lakehouse.operations.promote import publish
from lakehouse.storage.metadata.inventory import find_damage
from lakehouse_tests.lakes import CHECKOUT
from lakehouse_tests.orders import ORDERS, order, send, standing
from lakehouse_tests.storage.faults import Killed, failing_at
from lakehouse_tests.storage.specimen import LAKES, declared


@pytest.fixture(params=sorted(path.name for path in LAKES.iterdir()))
def old(request, tmp_path):
    shutil.copytree(LAKES / request.param, tmp_path / "data" / "lake")
    (tmp_path / "data" / "landing" / "orders").mkdir(parents=True)
    return declared(tmp_path / "data")


def test_an_old_lake_opens_intact_and_can_be_built_on(old):
    assert standing(old) == [("a", 2, 7), ("b", 1, 2), ("c", 1, 1), ("g", 2, 0)]
    assert old.rows("SELECT total FROM gold.totals ORDER BY day", release=1) == [(8,), (0,)]
    assert old.rows("SELECT line, reason FROM meta.quarantine ORDER BY line") == [
        (line, "amount: fails greater_than_or_equal_to(0)") for line in (3, 5)
    ]
    assert old.rows("SELECT amount FROM silver.amounts WHERE id = 'a' ORDER BY 1") == [(5,), (7,)]
    assert old.rows("SELECT value, previous_value FROM meta.indicators ORDER BY day")[0] == (3, 8)
    assert old.rows("SELECT partition FROM meta.partitions WHERE status = 'held' GROUP BY 1") == [
        ("2011-03-04",)
    ]
    assert old.value("SELECT count(*) FROM meta.checks") > 0
    assert find_damage(old.workspace.log.latest(), old.workspace.tables) == []

    send(old, 3, order("b", 3, 4), order("e", 4, 0))
    assert old.build().passed
    assert standing(old) == [("a", 2, 7), ("b", 3, 4), ("c", 1, 1), ("e", 4, 0), ("g", 2, 0)]
    assert pl.read_delta(str(old.home / "lake" / ORDERS.replace(".", "/")))["amount"].sum() == 12


def test_an_old_lake_keeps_its_pins_journal_alerts_and_candidates(old):
    log = old.workspace.log
    assert log.pins() == {"march": 1}
    assert [each.owner for each in log.journal.attestations()] == ["legal"]
    assert [each.message for each in log.journal.failures(old.now)] == ["the disk was full"]
    assert log.journal.last_replay(ORDERS, "drill_day").fault == ""
    assert "held silver.orders" in state.load(log.store).firing
    assert publish(old.workspace, "next", "reviewed").release == 3
    assert ("f", 3, 9) in standing(old)


def test_an_upgrade_rebuilds_nothing(old):
    assert old.build().built == {}


def test_a_rebuild_gives_the_digests_of_columns_that_format_2_recorded(tmp_path):
    shutil.copytree(LAKES / "format_2", tmp_path / "lake")
    lake = declared(tmp_path)

    def recorded():
        versions = (v for name in (ORDERS, "gold.totals") for v in lake.state(name).filled.values())
        return [json.loads(bytes(version.column_digests)) for version in versions]

    before = recorded()
    assert lake.build(days=(1, 2), force=True).built
    assert all(before)
    assert recorded() == before
    assert [each.action for each in lake.workspace.log.named("march").manifest.rewrites] == [
        "repair"
    ]


def test_a_newer_format_is_refused_clearly(old):
    manifest = old.home / "lake" / "_releases" / "0000000002.json"
    manifest.write_text(json.dumps({"format": 99, "release": "in another shape"}))

    ran = old.cli("query", "SELECT 1")

    assert ran.status == 2
    assert "has format 99" in ran.err
    assert "Upgrade lakehouse" in ran.err


def test_a_kill_at_any_step_of_the_first_release_in_format_2_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(concurrency, "_MAX_THREADS", 1)  # so that the steps come in one order

    def fresh(name):
        shutil.copytree(LAKES / "format_1", tmp_path / name / "lake")
        send(lake := declared(tmp_path / name), 3, order("b", 3, 4), order("e", 4, 0))
        lake.workspace.__dict__["tables"] = tables
        return lake

    tables = declared(tmp_path).workspace.tables
    # Only a link changes what a reader sees: it makes a manifest or a Delta commit.
    with failing_at(None, only="link") as steps:
        fresh("counted").build()
    for step in range(len(steps)):
        lake = fresh(str(step))
        with failing_at(step, only="link"), suppress(Killed):
            lake.build()
        assert lake.delta(ORDERS)["amount"].sum() in (10, 12), step

        assert lake.build().passed
        assert lake.workspace.log.latest().manifest.format == 2
        assert lake.delta(ORDERS).filter(day=date(2011, 3, 2))["amount"].sum() == 7
        assert lake.delta(ORDERS)["amount"].sum() == 12
        assert lake.value("SELECT sum(total) FROM gold.totals", release=1) == 8


def test_the_first_release_refuses_format_2_and_leaves_it_alone(tmp_path):
    archive = subprocess.run(["git", "archive", "3a2b81f"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout has no history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "first", filter="data")
    lake = shutil.copytree(LAKES / "format_2", tmp_path / "data" / "lake")
    before = {path: path.read_bytes() for path in lake.rglob("*") if path.is_file()}

    for command in (["query", "SELECT 1"], ["build"], ["maintain"], ["repair"]):
        ran = declared(tmp_path / "data").run(
            "python", "-m", "lakehouse", *command, cwd=tmp_path / "first"
        )
        assert ran.status == 2, ran
        assert "has format 2, and this version of lakehouse reads up to 1" in ran.err
    assert {path: path.read_bytes() for path in lake.rglob("*") if path.is_file()} == before
