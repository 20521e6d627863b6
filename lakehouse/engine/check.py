"""`check`: every contract against what is published, with the verdicts added to the history."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from lakehouse.contracts.checks import FILES
from lakehouse.engine.context import Context, Progress, in_parallel, no_progress
from lakehouse.engine.draft import Draft
from lakehouse.engine.recheck import recheck
from lakehouse.engine.scope import Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.storage.inventory import Damage, damage_to, inventory
from lakehouse.storage.leases import leased
from lakehouse.storage.records import CheckResult
from lakehouse.storage.release import Release
from lakehouse.tables.calendar import WHOLE


@dataclass(frozen=True)
class CheckReport:
    release: int
    results: tuple[CheckResult, ...]
    held: Mapping[str, Mapping[str, str]]  # the reason, by table and partition
    unbuilt: Mapping[str, tuple[str, ...]]  # so not measured

    def passed(self, *, strict: bool = False) -> bool:
        failures = [result.verdict for result in self.results if not result.verdict.passed]
        return not self.held and not any(strict or verdict.blocking for verdict in failures)

    @property
    def problems(self) -> list[str]:
        return describe_problems(self.held, [r for r in self.results if not r.verdict.passed])


def describe_problems(
    held: Mapping[str, Mapping[str, str]], failed: Iterable[CheckResult]
) -> list[str]:
    """A line for each hold, and for each failed check that no hold explains."""
    lines = [f"{name} {key} is held: {why}" for name in held for key, why in held[name].items()]
    return lines + [
        f"{result.table} {result.partition}: {result.verdict.message}"
        for result in failed
        if result.partition not in held.get(result.table, ()) or result.verdict.check == FILES.name
    ]


def check(
    workspace: Workspace, scope: Scope, progress: Progress = no_progress, *, deep: bool = False
) -> CheckReport:
    release = workspace.published_release()
    calendar = workspace.calendar(release)
    results, held, unbuilt = [], {}, {}
    with closing(Context(workspace, Draft(release, release.store), calendar, progress)) as context:
        for name in scope.tables:
            table, state = workspace.tables[name], release.table(name)
            keys = calendar.grid(table.declared.grain).within(scope.period)
            parts = [state.partition(key) for key in keys]
            # What keeps a partition held is a broken contract too, and its verdicts still stand.
            verdicts = {p.key: p.verdicts for p in parts if p.hold and p.hold.cause == "check"}
            served = [p.key for p in parts if p.published and p.key not in verdicts]
            verdicts |= dict(zip(served, recheck(context, table, served), strict=True))
            results += [CheckResult(name, key, v) for key in keys for v in verdicts.get(key, ())]
            held[name] = {part.key: part.hold.reason for part in parts if part.hold}
            unbuilt[name] = tuple(
                part.key for part in parts if not part.published and not part.hold
            )
            if deep:
                results += _file_checks(release, name, keys, progress)
    if results:
        record(workspace, release, results)
    return CheckReport(
        release.number,
        tuple(results),
        {name: reasons for name, reasons in held.items() if reasons},
        {name: keys for name, keys in unbuilt.items() if keys},
    )


def record(workspace: Workspace, release: Release, results: Sequence[CheckResult]) -> None:
    with leased(workspace.log):
        workspace.log.record_checks(release.number, results, workspace.clock())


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
    return failures or [CheckResult(table, WHOLE, FILES.verdict(0, 0))]
