"""How a step of ours ends: it is retried after an outage, cancelled cleanly, or found dead."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from lakehouse.engine.commit.serving import catch_up
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import LakehouseError, one_line
from lakehouse.orchestration.bookmarks import bookmark_key
from lakehouse.orchestration.compat.pools import pooled
from lakehouse.orchestration.job import plain_failures
from lakehouse.retries import has_transient_errno

logger = logging.getLogger(__name__)

_RETRY_AFTER = (10, 30, 70)  # seconds
_LEASE_TAG = "lakehouse/lease"
_RUNNING = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@contextmanager
def supervised(workspace: Workspace, context: dg.OpExecutionContext) -> Iterator[None]:
    """Run a step under a lease that shows it to be alive, and retry it only after an outage.

    Dagster's `RetryPolicy` would also retry a step that was cancelled, or that has a bug.
    """
    try:
        with pooled(context.instance), plain_failures(), _leased(workspace, context):
            yield
    except (dg.Failure, OSError) as error:
        is_transient = (
            error.allow_retries if isinstance(error, dg.Failure) else has_transient_errno(error)
        )
        if not is_transient or context.retry_number >= len(_RETRY_AFTER):
            raise
        seconds = _RETRY_AFTER[context.retry_number]
        context.log.warning(f"Trying again in {seconds} seconds: {one_line(error)}")
        time.sleep(seconds)  # here, since Dagster cannot be cancelled while it waits
        raise dg.RetryRequested(max_retries=len(_RETRY_AFTER)) from error


def end_dead_runs(workspace: Workspace, instance: dg.DagsterInstance) -> list[str]:
    """End each run of this lake whose process has died, and return the ids of those that live.

    Dagster's default launcher leaves a run as started if it is killed along with its code server.
    """
    runs = instance.get_runs(dg.RunsFilter(statuses=_RUNNING))
    if not (owners := {run.run_id: o for run in runs if (o := _lease_owner(workspace, run))}):
        return []
    with workspace.log.lease():
        live = {lease.owner for lease in workspace.log.store.live_leases()}
    for run_id, owner in owners.items():
        run = None if owner in live else instance.get_run_by_id(run_id)  # it may have just ended
        if run and run.status in _RUNNING and _lease_owner(workspace, run) == owner:
            logger.info("Ending the run %s, whose process has died", run_id)
            why = "Its process has died. What it published stands, and the next build carries on."
            if run.status == dg.DagsterRunStatus.CANCELING:
                instance.report_run_canceled(run, why)
            else:
                instance.report_run_failed(run, why)
    return [run_id for run_id, owner in owners.items() if owner in live]


@contextmanager
def _leased(workspace: Workspace, context: dg.OpExecutionContext) -> Iterator[None]:
    """Hold a lease on the lake, and meanwhile name it in a tag of the run."""
    instance, run_id = context.instance, context.run_id
    with workspace.log.lease():
        owner = workspace.log.store.owner
        instance.add_run_tags(run_id, {_LEASE_TAG: _tag_prefix(workspace, run_id) + owner})
        try:
            yield
        except BaseException:
            # A cancel may come between a release's commit and the update of its Delta tables.
            with suppress(OSError, LakehouseError):
                catch_up(workspace)
            raise
        finally:
            instance.add_run_tags(run_id, {_LEASE_TAG: "ended"})


def _lease_owner(workspace: Workspace, run: dg.DagsterRun) -> str:
    """Return the owner of the lease that a run claims to hold on this lake, or ""."""
    return run.tags.get(_LEASE_TAG, "").partition(_tag_prefix(workspace, run.run_id))[2]


def _tag_prefix(workspace: Workspace, run_id: str) -> str:
    """Return the start of a lease's tag. It names the run, as a re-execution inherits its tags."""
    return f"{bookmark_key(workspace)} {run_id[:8]} "
