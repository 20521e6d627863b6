"""The code that stores a report as a Dagster run, for this process or for its parent."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from multiprocessing.connection import Connection

from lakehouse.contracts.masking import Scrubber
from lakehouse.errors import one_line
from lakehouse.orchestration.compat.pools import kept_open, pooled
from lakehouse.orchestration.compat.private import unexpected_error
from lakehouse.orchestration.compat.scrubbing import scrub_history
from lakehouse.orchestration.instance import open_instance
from lakehouse.orchestration.job import MEASURING_JOB, STALE_JOB, stale_job
from lakehouse.orchestration.keys import prefixed
from lakehouse.orchestration.run_report import RunReport
from lakehouse.orchestration.run_tags import read_bookmark
from lakehouse.settings import Settings

_LARGE_RUN = 200  # partitions
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Recording:
    """An open Dagster instance, in which reports are stored as runs."""

    def __init__(self, settings: Settings) -> None:
        self._opened = ExitStack()
        self._instance = self._opened.enter_context(open_instance(settings))
        self._opened.enter_context(pooled(self._instance))

    def bookmark(self, key: str) -> str:
        return read_bookmark(self._instance, key)

    def record(self, report: RunReport, run_id: str | None, tags: Mapping[str, str]) -> str:
        """Store a report as a run. Return why that failed, or "" if it did not."""
        job = stale_job(lambda _: report, report.prefix, quietly=True)
        partitions = sum(len(table.materialized) for table in report.tables)
        with kept_open(self._instance, is_large=partitions >= _LARGE_RUN):
            run = job.execute_in_process(
                _QUIET, self._instance, run_id=run_id, tags=tags, raise_on_error=False
            )
        return unexpected_error(run)

    def scrub(self, prefix: str, tables: Collection[str], scrubber: Scrubber) -> str:
        """Take samples and quoted values out of what has been recorded of a project."""
        jobs = [prefixed(name, prefix) for name in (STALE_JOB, MEASURING_JOB)]
        scrub_history(self._instance, jobs, tables, scrubber)
        return ""

    def close(self) -> None:
        self._opened.close()


def serve(descriptor: int) -> None:
    """Answer a `RecorderProcess` until it closes the connection.

    The first message is the settings. Each later one calls a method of `Recording`.
    """
    connection = Connection(descriptor)
    recording = fault = None
    try:
        recording = Recording(connection.recv())
    except EOFError:
        return
    except Exception as error:
        fault = error
    while True:
        try:
            method, arguments = connection.recv()
        except (EOFError, ConnectionError):
            return
        answer: tuple[object, str | None]
        try:
            if fault:
                raise fault
            answer = getattr(recording, method)(*arguments), None
        except Exception as error:
            answer = None, one_line(error)
        connection.send(answer)
