"""`check`: every contract against what is published, with the verdicts added to the history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import duckdb

from lakehouse.contracts.catalog import FILES
from lakehouse.diagnosis import Diagnosis, Problem, State, diagnose
from lakehouse.engine.audit.partitions import Outcomes, audit_partitions
from lakehouse.engine.audit.problems import HoldReasons, describe_problems
from lakehouse.engine.audit.tables import audit_release
from lakehouse.engine.compile.query import QueryError
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.materialize.writer import hold_for
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.plan.steps import KeysByTable
from lakehouse.engine.runtime.context import Context, open_context
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DamagedFileError, one_line
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.metadata.inventory import Damage, find_damage
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult, Partition, ReplayResult
from lakehouse.tables.partitioning import TABLE_WIDE


@dataclass(frozen=True)
class CheckReport:
    """What `check` found."""

    release: int
    results: tuple[CheckResult, ...]
    held: HoldReasons
    unbuilt: KeysByTable  # so not measured
    states: Mapping[str, State] = field(default_factory=dict)  # by table
    causes: Sequence[Problem] = ()  # of the states that are not good

    def passed(self, *, strict: bool = False) -> bool:
        """Return whether the contracts are kept. What is only stale or rolled back keeps them."""
        return not self.held and not any(strict or each.verdict.blocking for each in self.failed)

    @property
    def failed(self) -> list[CheckResult]:
        return [result for result in self.results if result.verdict.failed]

    @property
    def problems(self) -> list[str]:
        return describe_problems(self.held, self.failed)


def check(
    workspace: Workspace,
    scope: Scope,
    progress: Progress = no_progress,
    *,
    rows: bool = True,
    deep: bool = False,
) -> CheckReport:
    """Check the published release. Without `rows`, run only the quick checks on whole tables."""
    return check_and_diagnose(workspace, scope, progress, rows=rows, deep=deep)[0]


def check_and_diagnose(
    workspace: Workspace,
    scope: Scope,
    progress: Progress = no_progress,
    *,
    rows: bool = True,
    deep: bool = False,
) -> tuple[CheckReport, Diagnosis]:
    """Return what `check` does, with the diagnosis behind it, which is costly to make again."""
    release = workspace.published_release()
    results: list[CheckResult] = []
    held, unbuilt = {}, {}
    damage: list[Damage] = []
    with open_context(workspace, Transaction(release, release.store), progress=progress) as context:
        for table in map(workspace.tables.__getitem__, scope.tables):
            if deep:  # first, so that reading the rows need not hash their files again
                damage += find_damage(release, [table.name], progress)
            keys = context.calendar.partitioning(table.grain).within(scope.period)
            parts = list(map(release.table(table.name).partition, keys))
            if rows:
                results += _check_partitions(context, table, parts)
            if reasons := {part.key: part.hold.reason for part in parts if part.hold}:
                held[table.name] = reasons
            if missing := tuple(part.key for part in parts if not (part.published or part.hold)):
                unbuilt[table.name] = missing
    results += audit_release(workspace, release, scope.tables)
    diagnosis = diagnose(workspace, scope, damage)  # last, since reading rows can show damage too
    for name in scope.tables:
        results += _check_files(diagnosis, name, deep=deep)
    record_checks(workspace.log, release, workspace.clock(), results)
    states = {name: diagnosis.state(name) for name in scope.tables}
    report = CheckReport(release.number, tuple(results), held, unbuilt, states, diagnosis.problems)
    return report, diagnosis


def record_checks(
    log: ReleaseLog,
    release: Release,
    now: datetime,
    results: Sequence[CheckResult],
    replays: Mapping[tuple[str, str], ReplayResult] | None = None,
) -> None:
    """Add verdicts to the history, and keep each replay as the latest for its table and check."""
    with log.lease():
        log.journal.record_checks(release.number, results, now)
        for (table, name), replay in (replays or {}).items():
            log.journal.record_replay(table, name, replay)


def _check_partitions(
    context: Context, table: CompiledTable, parts: list[Partition]
) -> list[CheckResult]:
    # What keeps a partition held is a broken contract too, and its verdicts still stand.
    outcomes: Outcomes = {p.key: p.hold for p in parts if p.hold and p.hold.cause == "check"}
    served = {p.key: p.published for p in parts if p.published and p.key not in outcomes}
    rechecked = strategy_for(table).recheck(context, list(served))
    for (key, version), verdicts in zip(served.items(), rechecked, strict=True):
        outcomes[key] = hold_for(version.fingerprint, verdicts) or version.with_verdicts(verdicts)
    results = []
    try:
        if not table.has_other_columns(context.state(table.name)):
            outcomes = audit_partitions(context, table, outcomes)
    except (duckdb.IOException, QueryError, DamagedFileError) as error:
        problem = f"a file that it is compared with is damaged ({one_line(error)})"
        results.append(CheckResult(table.name, TABLE_WIDE, FILES.failure(problem)))
    keys = [part.key for part in parts if part.key in outcomes]
    return results + [CheckResult(table.name, k, v) for k in keys for v in outcomes[k].verdicts]


def _check_files(diagnosis: Diagnosis, table: str, *, deep: bool) -> list[CheckResult]:
    """Return a verdict for each damaged file. Only hashing them all can show that none is."""
    failures = []
    for damage in (each for each in diagnosis.damage if each.item.table == table):
        if (file := damage.item).role == "ledger" or file.partition in diagnosis.marks[table]:
            verdict = FILES.failure(f"{file.path} is {damage.problem}. Run `lakehouse repair`")
            failures.append(CheckResult(table, file.partition, verdict))
    if deep and not failures:
        return [CheckResult(table, TABLE_WIDE, FILES.verdict(0, 0))]
    return failures
