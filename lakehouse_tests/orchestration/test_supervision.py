"""A step is cancelled at once, and retried only after an outage."""

import errno
import os
import signal
import time
from pathlib import Path
from threading import Lock, Thread, Timer

import dagster as dg
import pytest

from lakehouse.engine.build import loop
from lakehouse.errors import DamagedFileError, StorageError
from lakehouse.orchestration import supervision
from lakehouse.storage.io.connection import Connection
from lakehouse_tests.lakes import Lake
from lakehouse_tests.orchestration import slow_project
from lakehouse_tests.orchestration.dagster_view import Dagster, failure_of
from lakehouse_tests.orchestration.slow_project import FOR_HOURS, counts, deliver
from lakehouse_tests.servers import stopping, wait_for

JOBS = pytest.mark.parametrize("job", [("build", "2011-03-01", "2011-03-04"), ("build_stale",)])


@pytest.fixture
def dagster(tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "_RETRY_AFTER", (0, 0, 0))
    with Dagster.beside(Lake(tmp_path / "data", slow_project.project)) as view:
        yield view


def cancel(dagster):
    """Do as Dagster's launcher does."""
    dagster.instance.report_run_canceling(dagster.instance.get_runs(limit=1)[0])
    os.kill(os.getpid(), signal.SIGINT)


def retries(run):
    return sum(event.is_step_up_for_retry for event in run.all_events)


@JOBS
@pytest.mark.parametrize("memory", ["1GB", "8KB"], ids=["one batch", "several"])
def test_a_cancel_interrupts_a_query(dagster, monkeypatch, job, memory):
    lake, batches, timer = dagster.lake, Connection.batches, Timer(0.3, cancel, [dagster])
    lake.configure(memory=memory)
    deliver(lake, 1, FOR_HOURS)
    deliver(lake, 2, 2)
    deliver(lake, 3, 3)

    def cancelling(db, sql, *arguments):
        if "range(" in sql.lower() and Path("reached-3").exists() and once.acquire(False):
            timer.start()
        return batches(db, sql, *arguments)

    once = Lock()
    monkeypatch.setattr(Connection, "batches", cancelling)
    run = dagster.run(*job)

    assert run.dagster_run.status == dg.DagsterRunStatus.CANCELED
    assert retries(run) == 0
    assert counts(lake) == {}
    assert not lake.workspace.log.store.has_folder("_failures")
    deliver(lake, 1, 1)
    assert dagster.run(*job).success
    assert counts(lake) == {1: 1, 2: 2, 3: 3}


def test_a_cancel_leaves_a_function_behind_and_keeps_the_releases_before_it(dagster):
    lake = dagster.lake
    lake.configure(chunk_days=2)
    deliver(lake, 1, 1)
    deliver(lake, 3, 3)
    Path("block-3").touch()
    Thread(target=lambda: wait_for(Path("reached-3").exists, "day 3") and cancel(dagster)).start()

    run = dagster.run("build_stale")
    Path("block-3").unlink()

    assert run.dagster_run.status == dg.DagsterRunStatus.CANCELED
    assert counts(lake) == {1: 1}
    assert dagster.run("build_stale").success
    assert counts(lake) == {1: 1, 3: 3}
    assert len(dagster.statuses("gold.counted")) == 4


@pytest.mark.parametrize("n", [FOR_HOURS, 7], ids=["in SQL", "in Python"])
def test_ctrl_c_stops_our_command_in_a_query(dagster, n):
    deliver(dagster.lake, 1, n)
    Path("block-7").touch()
    with stopping(
        dagster.lake.start("lakehouse", "build", LAKEHOUSE_PROJECT=slow_project.__file__)
    ) as process:
        wait_for(Path(f"reached-{n}").exists, "the slow day")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        _, error = process.communicate(timeout=60)

    assert error.startswith("Stopped.")
    assert process.returncode == 130
    assert counts(dagster.lake) == {}


def test_a_cancel_just_after_the_commit_still_updates_delta(dagster, monkeypatch):
    deliver(dagster.lake, 1, 1)
    monkeypatch.setattr(loop, "update_serving", lambda _: cancel(dagster))

    assert dagster.run("build_stale").dagster_run.status == dg.DagsterRunStatus.CANCELED
    assert counts(dagster.lake) == {1: 1}


def test_a_cancel_does_not_wait_for_the_next_attempt(dagster, monkeypatch):
    def fail(*_):
        Timer(0.5, cancel, [dagster]).start()
        raise StorageError("The lake is out of reach.")

    monkeypatch.setattr(supervision, "_RETRY_AFTER", (3600,))
    monkeypatch.setattr(loop, "refuse_breaking_changes", fail)
    assert dagster.run("build_stale").dagster_run.status == dg.DagsterRunStatus.CANCELED


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (StorageError("The lake is out of reach."), 3),
        (OSError(errno.ESTALE, "Stale file handle"), 3),
        (OSError(errno.ENOSPC, "No space left on device"), 0),
        (DamagedFileError("a.parquet"), 0),
        (ZeroDivisionError("a bug"), 0),
    ],
    ids=str,
)
def test_only_what_is_transient_is_retried(dagster, monkeypatch, error, expected):
    def fail(*_):
        raise error

    monkeypatch.setattr(loop, "refuse_breaking_changes", fail)
    run = dagster.run("build_stale")

    assert str(error) in failure_of(run)
    assert retries(run) == expected


@JOBS
def test_a_run_passes_once_an_outage_ends(dagster, monkeypatch, job):
    def fail_once(*_):
        if errors:
            raise errors.pop()

    errors = [StorageError("The lake is out of reach.")]
    monkeypatch.setattr(loop, "refuse_breaking_changes", fail_once)
    deliver(dagster.lake, 1, 1)
    run = dagster.run(*job)

    assert run.success
    assert retries(run) == 1
    assert counts(dagster.lake) == {1: 1}
