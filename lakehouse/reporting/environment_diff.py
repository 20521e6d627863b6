"""What an environment changes in production: its tables' rows, and what their checks said."""

from collections.abc import Collection
from dataclasses import dataclass

from lakehouse.engine.audit.problems import HoldReasons
from lakehouse.errors import UsageError
from lakehouse.reporting.diff import TableDiff, diff
from lakehouse.reporting.review import changed_views
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.records import CheckResult


@dataclass(frozen=True)
class EnvironmentDiff:
    """An environment beside the release that it was built on, so newer data shows as no change."""

    environment: str
    release: int
    behind: int  # production's releases since
    tables: list[TableDiff]
    passed: int  # checks
    failed: list[CheckResult]  # errors and warnings
    held: HoldReasons
    views: list[str]  # that are new, gone, or have another query


def diff_environment(log: EnvironmentLog, tables: Collection[str] | None) -> EnvironmentDiff:
    """Compare some of an environment's tables, or all, with production's."""
    new = log.require()
    try:
        old = log.production.readable(new.number - 1) if new.number > 1 else log.empty()
    except UsageError:  # it has expired
        old = log.production.latest()
    names = [name for name in new.changed if tables is None or name in tables]
    results = [result for result in new.manifest.check_results() if result.table in names]
    holds = {name: new.table(name).holds for name in names if name in new.manifest.held}
    return EnvironmentDiff(
        log.name,
        old.number,
        log.production.latest_number() - old.number,
        list(diff(old, new, names)),
        sum(bool(result.verdict.passed) for result in results),
        [result for result in results if result.verdict.failed],
        {n: {key: own[key].reason for key in new.manifest.held[n]} for n, own in holds.items()},
        changed_views(old.manifest.views, new.manifest.views),
    )
