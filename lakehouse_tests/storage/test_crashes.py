"""Readers see the old release or the new one, and the next command carries on unaided."""

import os
import shutil
import signal
import threading
from contextlib import nullcontext, suppress

import duckdb
import polars as pl
import pytest

from lakehouse import concurrency
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.metadata.log import manifest_name
from lakehouse_tests.lakes import GOLD, SILVER, Shop, sale
from lakehouse_tests.orchestration.dagster_view import Dagster
from lakehouse_tests.servers import wait_for
from lakehouse_tests.storage.faults import FULL_DISK, IO_ERROR, Crash, Killed, crash, failing_at

OLD, NEW = [(1, 5)], [(2, 7)]


@pytest.fixture
def mid_move(shop, monkeypatch):
    """An invoice is about to move from one day to another, at a new price."""
    monkeypatch.setattr(concurrency, "_MAX_THREADS", 1)  # so that the steps come in one order
    shop.deliver(1, sale(1, 1, "5"))
    shop.build()
    shop.deliver(2, sale(1, 2, "7"))
    return shop


def copy_of(shop, name):
    copy = Shop(shutil.copytree(shop.home, shop.home.with_name(str(name))))
    copy.workspace.__dict__["tables"] = shop.workspace.tables
    return copy


def seen(shop):
    """What each kind of reader sees, each of which must be one whole release."""
    both = f"SELECT day(day), revenue FROM {GOLD} UNION SELECT day(day), amount FROM {SILVER}"
    with duckdb.connect(shop.home / "lakehouse.duckdb", read_only=True) as db:
        found = [shop.rows(both), db.execute(both).fetchall()]
    for folder, money in (("gold/daily_revenue", "revenue"), ("silver/sales_lines", "amount")):
        found.append(
            pl.read_delta(str(shop.home / "lake" / folder))
            .select(pl.col("day").dt.day(), money)
            .rows()
        )
    return found


@pytest.mark.parametrize("error", [None, FULL_DISK], ids=["killed", "full disk"])
def test_a_fault_at_each_storage_step(mid_move, error):
    with failing_at(None, error) as steps:
        copy_of(mid_move, "counted").build()
    outcomes = set()

    # A kill just after a sync leaves the same files as one just before it.
    killed_at = [n for n in range(len(steps)) if steps[n - 1] != "fsync"]
    for step in range(1, len(steps), 3) if error else killed_at:
        shop = copy_of(mid_move, step)
        with failing_at(step, error), suppress(Killed, OSError):
            shop.build()

        views = seen(shop)
        assert all(view in (OLD, NEW) for view in views), (step, steps[step])
        assert views[0] == NEW or NEW not in views  # nothing shows ahead of the commit
        outcomes.add(views[0] == NEW)
        assert shop.build().passed
        assert seen(shop) == [NEW] * 4
        assert shop.rows("SELECT count(*), max(release) FROM meta.deliveries") == [(2, 2)]
        shutil.rmtree(shop.home)
    assert outcomes == {False, True}


def test_everything_is_synced_before_the_commit_point(mid_move, monkeypatch):
    lake, synced, fsync, link = mid_move.home / "lake", set(), os.fsync, os.link
    before, commits = set(lake.rglob("*")), []

    def commit(temporary, target):
        if "_delta_log" in target.parts:
            assert temporary.stat().st_ino in synced
            return link(temporary, target)
        written = {path for path in set(lake.rglob("*")) - before if "_running" not in path.parts}
        needed = {path for path in written if "_tmp" not in path.parts}
        assert {
            p.stat().st_ino for p in {temporary, *needed, *(p.parent for p in needed)}
        } <= synced
        synced.clear()
        commits.append(target)
        return link(temporary, target)

    monkeypatch.setattr(os, "fsync", lambda file: (synced.add(os.fstat(file).st_ino), fsync(file)))
    monkeypatch.setattr(os, "link", commit)

    assert mid_move.build().release == 2
    assert lake / manifest_name(2) in commits
    assert (lake / "_releases").stat().st_ino in synced


@pytest.mark.parametrize("step", [2, 12])
def test_a_transient_error_is_retried(mid_move, step):
    with failing_at(step, IO_ERROR, times=2):
        assert mid_move.build().release == 2
    assert seen(mid_move) == [NEW] * 4


def test_a_full_disk_is_one_line_and_status_3(mid_move):
    with failing_at(3, FULL_DISK):
        ran = mid_move.cli("build")
    assert ran.status == 3
    assert ran.err.count("\n") == 1
    assert "No space left" in ran.err
    assert seen(mid_move) == [OLD] * 4


def test_any_command_finishes_a_release_that_was_committed(mid_move, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lakehouse.engine.build.loop.update_serving", crash)
        with pytest.raises(Crash):
            mid_move.build()
    (mid_move.home / "lake" / "_tmp" / "half-written").touch()
    os.utime(mid_move.home / "lake" / "_tmp" / "half-written", (0, 0))
    assert seen(mid_move) == [NEW, OLD, OLD, OLD]

    mid_move.cli("status")

    assert seen(mid_move) == [NEW] * 4
    assert os.listdir(mid_move.home / "lake" / "_tmp") == []


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_backfill_keeps_its_chunks_and_dagster_catches_up(shop_anywhere, how, status):
    shop = shop_anywhere
    shop.trade(*range(1, 11))
    process = shop.start(
        "lakehouse", "build", "--select", f"+{GOLD}", "--chunk-days", "4", "--throttle", "600"
    )
    wait_for(shop.workspace.log.finished_number, "the first chunk")
    process.send_signal(how)
    _, err = process.communicate(timeout=60)

    assert process.returncode == status
    assert "Traceback" not in err
    assert max(shop.revenue()) == 4
    assert (
        shop.cli("build", "--select", f"+{GOLD}", "--json").json["built"][GOLD][0] == "2011-03-05"
    )
    with Dagster.beside(shop) as dagster:
        assert len(dagster.statuses(GOLD)) == 10


def test_finding_the_current_release_does_not_cost_more_as_the_log_grows(shop, monkeypatch):
    shop.build()
    log, exists, looks = shop.workspace.log, LocalStore.exists, []
    monkeypatch.setattr(LocalStore, "exists", lambda *call: (looks.append(call), exists(*call))[1])

    def cost(releases):
        for number in range(log.latest_number() + 1, releases + 1):
            (log.store.local_root / manifest_name(number)).write_text(
                f'{{"format": 1, "release": {number}}}'
            )
        log.mark_finished(releases)
        looks.clear()
        assert log.latest().number == releases
        return len(looks)

    short = cost(10)
    assert short > 0
    assert cost(10_000) == short


@pytest.mark.parametrize("fails", [False, True])
def test_a_sync_waits_for_one_that_was_started_earlier(tmp_path, monkeypatch, fails):
    store, synced, may_sync = LocalStore(tmp_path), set(), threading.Event()
    for number in range(100):
        store.create(f"raw/{number}", b"")
    unlucky = (tmp_path / "raw/7").stat().st_ino

    def fsync(file):
        assert may_sync.wait(60)
        if fails and os.fstat(file).st_ino == unlucky:
            raise OSError(IO_ERROR, "lost")
        synced.add(os.fstat(file).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    store.start_sync()
    may_sync.set()
    with pytest.raises(OSError, match="lost") if fails else nullcontext():
        store.sync()

    assert (synced == {path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*"))}) != fails
