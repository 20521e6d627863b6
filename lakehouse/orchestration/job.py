"""The `build_stale` job, for a build that chooses its own partitions, and how runs fail."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import dagster as dg

from lakehouse.errors import DamagedFileError, LakehouseError, ServiceError
from lakehouse.orchestration.events import Reporter
from lakehouse.orchestration.keys import prefixed
from lakehouse.orchestration.run_report import RunReport

STALE_JOB, MEASURING_JOB = "build_stale", "measure_contracts"
_MAX_LISTED = 10


def stale_job(
    builder: Callable[[dg.OpExecutionContext], RunReport],
    prefix: str,
    supervise: Callable[[dg.OpExecutionContext], AbstractContextManager[object]] = nullcontext,
    *,
    quietly: bool = False,
) -> dg.JobDefinition:
    """Return the job that calls `builder` and records its report.

    With `quietly`, events are stored without being logged, which is faster.
    """

    @dg.op(name=prefixed("build_whatever_is_stale", prefix), out={})
    def build_and_report(context: dg.OpExecutionContext) -> Iterator[Any]:
        with supervise(context), plain_failures():
            report = builder(context)
            yield from Reporter(context, prefix, quietly).events(report)
            fail_on(report.problems, is_transient=report.is_transient)

    @dg.job(
        name=prefixed(STALE_JOB, prefix),
        description="Builds every stale partition, however old.",
        executor_def=dg.in_process_executor,
        tags={"dagster/priority": "10"},  # ahead of any backfill in the queue
    )
    def job() -> None:
        build_and_report()

    return job


def fail_on(problems: Sequence[str], *, is_transient: bool) -> None:
    """Fail the run if there are problems.

    Only an outage is retried, because the same rows would break a contract again.
    """
    if problems:
        raise dg.Failure(listed(problems, "\n"), allow_retries=is_transient)


def listed(items: Sequence[object], separator: str) -> str:
    """Join the first few items, and say how many more there are."""
    more = [f"and {len(items) - _MAX_LISTED:,} more"] if len(items) > _MAX_LISTED else []
    return separator.join([*map(str, items[:_MAX_LISTED]), *more])


@contextmanager
def plain_failures() -> Iterator[None]:
    """Turn our errors into Dagster failures with no traceback. Only an outage is retried."""
    try:
        yield
    except LakehouseError as error:
        is_outage = isinstance(error, ServiceError) and not isinstance(error, DamagedFileError)
        raise dg.Failure(str(error), allow_retries=is_outage) from None
