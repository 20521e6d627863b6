"""`check`: every contract against what is published, with the verdicts added to the history."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import duckdb

from lakehouse.contracts.catalog import FILES
from lakehouse.engine.batching import in_parallel
from lakehouse.engine.clauses.compare import compare
from lakehouse.engine.clauses.measure import measure
from lakehouse.engine.compiled import Compiled, CompiledTable
from lakehouse.engine.context import Context, Progress, no_progress
from lakehouse.engine.draft import Draft
from lakehouse.engine.problems import describe_problems
from lakehouse.engine.queries.base import QueryFailed
from lakehouse.engine.recheck import recheck
from lakehouse.engine.reshape import has_other_columns
from lakehouse.engine.scope import Scope
from lakehouse.engine.stage import Outcome, hold_for
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import one_line
from lakehouse.storage.inventory import Damage, damage_to, inventory
from lakehouse.storage.leases import leased
from lakehouse.storage.log import ReleaseLog
from lakehouse.storage.records import TABLE_WIDE, CheckResult, Partition, Proof
from lakehouse.storage.release import Release


@dataclass(frozen=True)
class CheckReport:
    release: int
    results: tuple[CheckResult, ...]
    held: Mapping[str, Mapping[str, str]]  # the reason, by table and partition
    unbuilt: Mapping[str, tuple[str, ...]]  # so not measured

    def passed(self, *, strict: bool = False) -> bool:
        failures = [result.verdict for result in self.results if result.verdict.failed]
        return not self.held and not any(strict or verdict.blocking for verdict in failures)

    @property
    def problems(self) -> list[str]:
        return describe_problems(self.held, [r for r in self.results if r.verdict.failed])


def check(
    workspace: Workspace,
    scope: Scope,
    progress: Progress = no_progress,
    *,
    rows: bool = True,
    deep: bool = False,
) -> CheckReport:
    """Without `rows`, only the checks on whole tables are made, which read next to nothing."""
    release = workspace.published_release()
    calendar = workspace.calendar(release)
    results, held, unbuilt = [], {}, {}
    with closing(Context(workspace, Draft(release, release.store), calendar, progress)) as context:
        for name in scope.tables:
            table, state = workspace.tables[name], release.table(name)
            keys = calendar.grid(table.declared.grain).within(scope.period)
            parts = [state.partition(key) for key in keys]
            results += _partition_checks(context, table, parts) if rows else []
            held[name] = {part.key: part.hold.reason for part in parts if part.hold}
            unbuilt[name] = tuple(p.key for p in parts if not p.published and not p.hold)
            results += _file_checks(release, name, keys, progress) if deep else []
    results += survey(workspace, release, scope.tables)
    record(workspace.log, release, workspace.clock(), results)
    return CheckReport(
        release.number,
        tuple(results),
        {name: reasons for name, reasons in held.items() if reasons},
        {name: keys for name, keys in unbuilt.items() if keys},
    )


def survey(workspace: Workspace, release: Release, names: Iterable[str]) -> list[CheckResult]:
    """The checks on whole tables as they stand, with nothing recorded."""
    with release.store.scratch() as store:
        context = Context(workspace, Draft(release, store), workspace.calendar(release))
        with closing(context):
            return measure(context, names)


def _partition_checks(
    context: Context, table: Compiled, parts: list[Partition]
) -> list[CheckResult]:
    # What keeps a partition held is a broken contract too, and its verdicts still stand.
    outcomes: dict[str, Outcome] = {
        p.key: p.hold for p in parts if p.hold and p.hold.cause == "check"
    }
    served = {p.key: p.published for p in parts if p.published and p.key not in outcomes}
    for (key, version), verdicts in zip(
        served.items(), recheck(context, table, list(served)), strict=True
    ):
        outcomes[key] = hold_for(version.recipe, verdicts) or version.with_verdicts(verdicts)
    results = []
    if isinstance(table, CompiledTable) and not has_other_columns(
        table, context.draft.table(table.name)
    ):
        try:
            outcomes = compare(context, table, outcomes)
        except (duckdb.IOException, QueryFailed) as error:
            problem = f"a file that it is compared with is damaged ({one_line(error)})"
            results.append(CheckResult(table.name, TABLE_WIDE, FILES.failure(problem)))
    keys = [part.key for part in parts if part.key in outcomes]
    return results + [
        CheckResult(table.name, key, verdict) for key in keys for verdict in outcomes[key].verdicts
    ]


def record(
    log: ReleaseLog,
    release: Release,
    now: datetime,
    results: Sequence[CheckResult],
    proofs: Mapping[tuple[str, str], Proof] | None = None,
) -> None:
    """`proofs` are by table and check, and stand until the next of their kind."""
    with leased(log):
        log.journal.record_checks(release.number, results, now)
        for (table, name), proof in (proofs or {}).items():
            log.journal.record_proof(table, name, proof)


def find_damage(
    release: Release, tables: Iterable[str], progress: Progress = no_progress
) -> list[Damage]:
    items = list(
        {item.path: item for table in tables for item in inventory(release, table)}.values()
    )
    found = []
    for done, damage in enumerate(in_parallel(partial(damage_to, release.store), items), start=1):
        found += [damage] if damage else []
        progress("hashing files", done, len(items))
    return found


def _file_checks(
    release: Release, table: str, keys: Sequence[str], progress: Progress
) -> list[CheckResult]:
    """A verdict for each damaged file, or one for a table that has none."""
    found = (
        d
        for d in find_damage(release, [table], progress)
        if d.item.role == "ledger" or d.item.partition in keys
    )
    failures = [
        CheckResult(
            table,
            d.item.partition,
            FILES.failure(f"{d.item.path} is {d.problem}. Run `lakehouse repair`"),
        )
        for d in found
    ]
    return failures or [CheckResult(table, TABLE_WIDE, FILES.verdict(0, 0))]
