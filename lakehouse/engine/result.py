"""What a build did, and what it leaves wrong."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lakehouse.engine.context import Context
from lakehouse.engine.draft import Lake
from lakehouse.engine.plan import Step
from lakehouse.engine.problems import describe_problems
from lakehouse.engine.scope import Scope
from lakehouse.storage.meta import quarantined_rows
from lakehouse.storage.records import TABLE_WIDE, CheckResult, Partition
from lakehouse.tables.names import layer_of

Partitions = Mapping[str, tuple[str, ...]]  # by table


@dataclass(frozen=True)
class BuildResult:
    run_id: str
    release: int | None = None  # the last of `releases`
    releases: tuple[int, ...] = ()  # a long backfill makes several, and an idle build none
    candidate: str | None = None
    built: Partitions = field(default_factory=dict)
    rechecked: Partitions = field(default_factory=dict)
    incomplete: Partitions = field(default_factory=dict)  # of those built: inputs are missing
    rolled_back: Partitions = field(default_factory=dict)  # and so left alone
    held: Partitions = field(default_factory=dict)  # by this build, or still, within its scope
    held_because: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    failed: tuple[CheckResult, ...] = ()  # blocking checks, those on bronze among them
    warnings: tuple[CheckResult, ...] = ()  # failed in this build, and held nothing
    rows: Mapping[str, int] = field(default_factory=dict)  # in the partitions that were built
    quarantined: Mapping[str, int] = field(default_factory=dict)  # in all, in the selected tables
    notes: tuple[str, ...] = ()
    outages: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.held and not self.failed and not self.outages

    @property
    def problems(self) -> list[str]:
        reasons = {t: {k: self.held_because[t][k] for k in keys} for t, keys in self.held.items()}
        return [*self.outages, *describe_problems(reasons, self.failed)]


def warnings_among(results: Iterable[CheckResult]) -> tuple[CheckResult, ...]:
    failed = (result for result in results if result.verdict.failed)
    return tuple(r for r in failed if r.partition == TABLE_WIDE or not r.verdict.blocking)


def part_of(lake: Lake, step: Step) -> Partition:
    return lake.table(step.table).partition(step.partition)


def by_table(steps: Iterable[Step]) -> Partitions:
    keys: dict[str, set[str]] = {}
    for step in steps:
        keys.setdefault(step.table, set()).add(step.partition)
    return {table: tuple(sorted(partitions)) for table, partitions in keys.items()}


def outcome(context: Context, scope: Scope, steps: Sequence[Step], run_id: str) -> BuildResult:
    """How some steps stand in the draft that the last of them went into."""
    draft = context.draft
    held = by_table(step for step in steps if part_of(draft, step).hold)
    passed = [step for step in steps if not part_of(draft, step).hold]
    built = by_table(step for step in passed if step.action == "build")
    covered = {(step.table, step.partition) for step in steps}
    for name in scope.tables:
        grid = context.calendar.grid(context.workspace.tables[name].declared.grain)
        covered.update((name, key) for key in grid.within(scope.period))
    return BuildResult(
        run_id,
        built=built,
        rechecked=by_table(step for step in passed if step.action == "recheck"),
        incomplete=by_table(s for s in passed if s.action == "build" and part_of(draft, s).gaps),
        rolled_back=by_table(step for step in passed if step.action == "stay_rolled_back"),
        held=held,
        held_because={
            name: {k: hold.reason for k in keys if (hold := draft.table(name).partition(k).hold)}
            for name, keys in held.items()
        },
        failed=tuple(
            CheckResult(name, key, verdict)
            for name, key in sorted(covered)
            if (part := draft.table(name).partition(key)).hold or layer_of(name) == "bronze"
            for verdict in part.verdicts
            if verdict.blocks
        ),
        rows={
            name: sum(file.rows for file in draft.table(name).rows(draft.store, keys).files)
            for name, keys in built.items()
        },
        quarantined={n: rows for n in scope.tables if (rows := quarantined_rows(draft.table(n)))},
        notes=tuple(dict.fromkeys(context.notes)),
        outages=tuple(dict.fromkeys(context.outages)),
    )
