"""`verify`: would building again give what is published, and is every delivered row somewhere?"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from random import Random

from lakehouse.contracts.catalog import ACCOUNTED, REBUILT, REPRODUCED
from lakehouse.engine.audit.accounts import Account, account
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.state.change import PartitionSet
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.operations.check import record_checks
from lakehouse.operations.replay import (
    Mismatch,
    differ,
    difference,
    explain_differences,
    replay,
    replayable,
)
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import CheckResult, ReplayResult
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey

_LOOKS_ACROSS = "The query gives other rows when partitions are built together."
_SAW_A_BATCH = (
    "An earlier version built it, and may have shown its function more than its window. "
    "Declare the window that it needs, or build it with --force."
)
_NOT_THE_SAME = "Rebuilds agree with each other, so the published files or a library have changed."


@dataclass(frozen=True)
class Verification:
    """What `verify` rebuilt, and what it found."""

    release: int
    verified: dict[str, list[PartitionKey]]
    skipped: dict[str, int]  # stale, held, fed by expired deliveries, or left to row order
    mismatches: list[Mismatch]
    accounts: list[Account]

    @property
    def passed(self) -> bool:
        return not self.mismatches and not any(found.unaccounted for found in self.accounts)


def verify(
    workspace: Workspace,
    scope: Scope,
    sample: int | None,
    seed: int,
    progress: Progress = no_progress,
) -> Verification:
    """Rebuild `sample` partitions of each table, or all, and account for every delivered row."""
    release, tables = workspace.published_release(), workspace.tables.models()
    calendar = workspace.calendar(release)
    fresh = replayable(workspace)
    skipped = {}
    targets: dict[str, set[PartitionKey]] = {name: set() for name in tables}
    for name in reversed([name for name in tables if name in scope.tables]):
        keys = calendar.partitioning(tables[name].grain).within(scope.period)
        candidates = sorted(fresh[name].intersection(keys))
        if len(candidates) < len(keys):
            skipped[name] = len(keys) - len(candidates)
        targets[name].update(choose_sample(release.table(name), candidates, sample, seed))
    for name, table in reversed(tables.items()):  # so that the chain starts at bronze
        for read in table.windows.inputs:
            if (
                read.name in tables
                and read.shape.is_own_period
                and tables[read.name].grain == table.grain
            ):
                targets[read.name] |= targets[name] & fresh[read.name]
    targets = {name: keys for name, keys in targets.items() if keys}
    mismatches = list(_mismatches(workspace, release, targets, fresh, progress))
    while chance := [m for m in mismatches if _may_be_chance(m, tables[m.table], release)]:
        for each in chance:  # its readers are rebuilt again, from its published rows
            targets[each.table].remove(each.partition)
            fresh[each.table].remove(each.partition)
            skipped[each.table] = skipped.get(each.table, 0) + 1
        targets = {name: keys for name, keys in targets.items() if keys}
        mismatches = list(_mismatches(workspace, release, targets, fresh, progress))
    merged = (t for t in tables.values() if t.has(ACCOUNTED) and t.name in scope.tables)
    accounts = [account(table, release, calendar) for table in merged]
    verified = {name: sorted(keys) for name, keys in targets.items()}
    counts = {each.table: ACCOUNTED.verdict(abs(each.unaccounted), 0) for each in accounts}
    accounted = [CheckResult(name, TABLE_WIDE, verdict) for name, verdict in counts.items()]
    record_rebuilds(workspace.log, release, workspace.clock(), verified, mismatches, accounted)
    return Verification(release.number, verified, skipped, mismatches, accounts)


def choose_sample(
    state: TableState, keys: list[PartitionKey], size: int | None, seed: int
) -> list[PartitionKey]:
    """Choose partitions at random, those with rows first. Like tables get the same from a seed."""
    shuffled = list(keys)
    Random(seed).shuffle(shuffled)
    shuffled.sort(key=lambda key: not state.published[key].rows)
    return sorted(shuffled[:size])


def _may_be_chance(mismatch: Mismatch, table: CompiledModel, release: Release) -> bool:
    """Return whether rows may differ only because the order of rows decided them."""
    version, found = release.table(table.name).published[mismatch.partition], mismatch.difference
    # The versions that derived no windows settled no order either.
    was_open = table.row_order.settled and not version.has_derived_windows
    return bool(
        (table.row_order.unsettled or was_open) and (found.only_published or found.only_rebuilt)
    )


def _mismatches(
    workspace: Workspace,
    release: Release,
    targets: PartitionSet,
    fresh: PartitionSet,
    progress: Progress,
) -> Iterator[Mismatch]:
    """Rebuild each partition alone and with its neighbours, as only one of those may be wrong."""
    company = {name: _with_neighbours(keys, fresh[name]) for name, keys in targets.items()}
    with (
        replay(workspace, release, targets, one_at_a_time=True, progress=progress) as alone,
        replay(workspace, release, company) as together,
    ):
        wrong, memory = {}, workspace.settings.memory
        for name, key in ((n, k) for n in targets for k in sorted(targets[n])):
            differences = (
                difference(key, release, each, name, memory) for each in (alone, together)
            )
            if found := next(filter(None, differences), None):
                wrong[name, key] = found

        def cause(name: str, key: PartitionKey) -> str:
            if differ(name, key, alone, together, memory):
                return _LOOKS_ACROSS
            is_old = not release.table(name).published[key].has_derived_windows
            runs_alone = workspace.tables[name].windows.runs_alone
            is_derived = not workspace.project.tables[name].source
            return _SAW_A_BATCH if is_old and runs_alone and is_derived else _NOT_THE_SAME

        yield from explain_differences(workspace, targets, alone, wrong, cause, one_at_a_time=True)


def _with_neighbours(keys: Set[PartitionKey], among: Set[PartitionKey]) -> set[PartitionKey]:
    """Return some partitions, with the one before and the one after each."""
    found = set(keys)
    for pair in pairwise(sorted(among)):
        if not keys.isdisjoint(pair):
            found.update(pair)
    return found


def record_rebuilds(
    log: ReleaseLog,
    release: Release,
    now: datetime,
    rebuilt: Mapping[str, Sequence[PartitionKey]],
    mismatches: Sequence[Mismatch],
    others: Sequence[CheckResult] = (),
) -> None:
    """Record a verdict on each rebuilt partition, and each table's latest reproduction."""
    faults = {(m.table, m.partition): f"{m.difference.message}. {m.cause}" for m in mismatches}
    results, replays = list(others), {}
    for name, keys in rebuilt.items():
        wrong = {key: faults[name, key] for key in keys if (name, key) in faults}
        for key in keys:
            verdict = REBUILT.verdict(int(key in wrong), 0, message=wrong.get(key, ""))
            results.append(CheckResult(name, key, verdict))
        fault = next((f"{key}: {message}" for key, message in wrong.items()), "")
        replays[name, REPRODUCED.name] = ReplayResult(now, len(wrong), fault)
    record_checks(log, release, now, results, replays)
