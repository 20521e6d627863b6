"""The job that tells Dagster of a build that decided for itself what to cover."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg

from lakehouse.errors import LakehouseError, ServiceError
from lakehouse.orchestration.events import Reporter
from lakehouse.orchestration.run_report import RunReport

STALE_JOB = "build_stale"
_MAX_LISTED = 10


def stale_job(
    builder: Callable[[dg.OpExecutionContext], RunReport],
    retries: dg.RetryPolicy | None = None,
    *,
    quietly: bool = False,
) -> dg.JobDefinition:
    @dg.op(name="build_whatever_is_stale", out={}, retry_policy=retries)
    def build_and_report(context: dg.OpExecutionContext) -> Iterator[Any]:
        with plain_failures():
            report, reporter = builder(context), Reporter(context)
            for event in reporter.events(report):
                if quietly:
                    reporter.store(event)
                else:
                    yield event
        fail_on(report.problems, is_transient=report.is_transient)

    @dg.job(
        name=STALE_JOB,
        description="Builds every stale partition, however old.",
        executor_def=dg.in_process_executor,
        tags={"dagster/priority": "10"},  # ahead of any backfill in the queue
    )
    def job() -> None:
        build_and_report()

    return job


def fail_on(problems: Sequence[str], *, is_transient: bool) -> None:
    """The same rows would break a contract again, so only an outage is worth a retry."""
    if problems:
        raise dg.Failure(listed(problems, "\n"), allow_retries=is_transient)


def listed(items: Sequence[object], separator: str) -> str:
    more = [f"and {len(items) - _MAX_LISTED:,} more"] if len(items) > _MAX_LISTED else []
    return separator.join([*map(str, items[:_MAX_LISTED]), *more])


@contextmanager
def plain_failures() -> Iterator[None]:
    try:
        yield
    except LakehouseError as error:
        raise dg.Failure(str(error), allow_retries=isinstance(error, ServiceError)) from None
