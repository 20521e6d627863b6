"""Lakes that earlier versions wrote. Never regenerate one: add another beside it."""

import io
import json
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from datetime import date

import polars as pl
import pytest
from msgspec import Struct, structs

from lakehouse import concurrency
from lakehouse.monitoring import state
from lakehouse.operations.promote import publish
from lakehouse.storage import records
from lakehouse.storage.metadata.checksums import read_record
from lakehouse.storage.metadata.inventory import find_damage
from lakehouse.storage.metadata.receipts import receipts
from lakehouse_tests.lakes import CHECKOUT
from lakehouse_tests.orders import ORDERS, order, send, standing
from lakehouse_tests.storage import club_specimen
from lakehouse_tests.storage.faults import Killed, failing_at
from lakehouse_tests.storage.specimen import LAKES, declared


@pytest.fixture(params=["format_1", "format_2"])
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


def test_a_lake_keeps_its_erasures_environments_positions_and_dated_code(tmp_path):
    shutil.copytree(LAKES / "format_2_club", tmp_path / "lake")
    lake = club_specimen.declared(tmp_path)
    takings = "SELECT pence FROM gold.takings ORDER BY day"
    assert lake.rows(takings) == [(5,), (108,)]
    assert lake.rows(takings.replace("takings", "income"), release=1) == [(5,), (108,)]
    assert lake.rows("SELECT id FROM silver.taps UNION ALL FROM silver.rooms") == [(1,), (1,)]
    assert lake.environment_of("members").rows("FROM gold.members") == [(7,)]
    assert [each.rows for each in receipts(lake.workspace.log.store)] == [
        {"bronze.taps": 1, "bronze.visits": 1}
    ]
    assert lake.cli_of_project("verify", "--all").status == 0

    rows = f"{club_specimen.GONE},2011-03-01,9,d", "7,2011-03-01,1,e"
    lake.land("visits/2011-03-03.csv", club_specimen.HEADER, *rows)
    assert lake.build("bronze.visits+").built["gold.takings"] == ("2011-03-01",)
    assert lake.rows(takings) == [(6,), (108,)]


def test_the_lakes_of_the_newest_format_have_every_kind_of_record(tmp_path):
    def kinds_in(value):
        if isinstance(value, Struct):
            return {type(value)} | kinds_in(structs.astuple(value))
        items = value.values() if isinstance(value, Mapping) else value
        is_many = isinstance(value, Mapping | list | tuple)
        return set().union(*map(kinds_in, items)) if is_many else set()

    folders = {
        "_pins": records.Pin,
        "_evidence": records.Attestation,
        "_failures": records.Failure,
        "_proofs": records.ReplayResult,
        "_suppressed": records.Suppressions,
        "_releases": records.Manifest,
        "_candidates": records.Manifest,
    }
    found = set()
    for path in LAKES.glob(f"format_{records.FORMAT_VERSION}*"):
        shutil.copytree(path, tmp_path / path.name / "lake")
        log = declared(tmp_path / path.name).workspace.log
        for folder, kind in folders.items():
            for file in path.glob(f"{folder}/**/*.json"):
                found |= kinds_in(read_record(log.store, str(file.relative_to(path)), kind))
        for table in map(log.latest().table, log.latest().manifest.tables):
            found |= kinds_in([getattr(table, each.name) for each in fields(table)])
        found |= kinds_in(log.latest().manifest.check_results())
    assert {*records.Record.__subclasses__()} - found == set()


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
