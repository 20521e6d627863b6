"""What a build did, and what it leaves wrong."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lakehouse.contracts.catalog import COMPATIBLE
from lakehouse.engine.audit.problems import HoldReasons, describe_problems
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.plan.steps import KeysByTable, Step, by_table
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.metadata.quarantine import quarantined_rows
from lakehouse.storage.records import CheckResult, Manifest
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey


@dataclass(frozen=True)
class BuildResult:
    """What a build did. Its fields are the keys of `lakehouse build --json`."""

    run_id: str
    release: int | None = None  # the last of `releases`
    releases: tuple[int, ...] = ()  # a long backfill makes several, and an idle build none
    environment: str | None = None  # that it built, in place of a release
    candidate: str | None = None  # the same, if it was staged
    built: KeysByTable = field(default_factory=dict)
    reused: KeysByTable = field(default_factory=dict)  # from an environment, and checked again
    rechecked: KeysByTable = field(default_factory=dict)
    incomplete: KeysByTable = field(default_factory=dict)  # of those built: inputs are missing
    rolled_back: KeysByTable = field(default_factory=dict)  # and so left alone
    held: KeysByTable = field(default_factory=dict)  # by this build, or still, within its scope
    held_because: HoldReasons = field(default_factory=dict)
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


def result_of(
    context: Context,
    scope: Scope,
    steps: Sequence[Step],
    notes: list[str],
    manifests: list[Manifest],
) -> BuildResult:
    """Sum up a build's steps and manifests, by the transaction that the last of them went into."""
    lake, environment = context.transaction, context.workspace.settings.env
    held = by_table(step for step in steps if step.record_in(lake).hold)
    passed = [step for step in steps if not step.record_in(lake).hold]
    built = by_table(step for step in passed if step.action == "build")
    covered = {(step.table, step.partition) for step in steps}
    for name in scope.tables:
        keys = context.calendar.partitioning(context.tables[name].grain).within(scope.period)
        covered.update((name, key) for key in keys)
    latest = {
        (check.table, check.partition, check.verdict.check): check
        for manifest in manifests
        for check in manifest.check_results()
    }
    failed = [check for check in latest.values() if check.verdict.failed]
    # An environment is built in spite of a breaking change, so that its diff can show that.
    breaking = (c for c in failed if c.verdict.blocks and c.verdict.check == COMPATIBLE.name)
    refused = list(breaking) if environment else []
    releases = () if environment else tuple(manifest.release for manifest in manifests)
    holds = {name: lake.table(name).holds for name in held}
    models = context.tables.models(built).values()
    return BuildResult(
        context.request.run_id,
        release=releases[-1] if releases else None,
        releases=releases,
        environment=environment if manifests else None,
        candidate=environment if manifests and context.request.is_staging else None,
        built=by_table(step for step in passed if step.action == "build" and not step.is_reused),
        reused=by_table(step for step in passed if step.is_reused),
        rechecked=by_table(step for step in passed if step.action == "recheck"),
        incomplete=by_table(s for s in passed if s.action == "build" and s.record_in(lake).gaps),
        rolled_back=by_table(step for step in passed if step.action == "stay_rolled_back"),
        held=held,
        held_because={name: {key: holds[name][key].reason for key in held[name]} for name in held},
        failed=(*_blocking(lake, covered), *refused),
        warnings=tuple(
            c
            for c in failed
            if c not in refused
            if c.partition == TABLE_WIDE or not c.verdict.blocking
        ),
        rows={name: lake.table(name).rows(lake.store, built[name]).row_count for name in built},
        quarantined={n: rows for n in scope.tables if (rows := quarantined_rows(lake.table(n)))},
        notes=tuple(dict.fromkeys([*notes, *(note for model in models for note in model.notes)])),
        outages=tuple(dict.fromkeys(map(str, lake.outages))),
    )


def _blocking(
    lake: LakeState, partitions: Iterable[tuple[str, PartitionKey]]
) -> Iterator[CheckResult]:
    """Yield the blocking failures on some partitions, each given with its table, in order."""
    # Bronze is never held, so its failures are in what is published.
    doubtful = (
        (name, key)
        for name, key in partitions
        if (part := lake.table(name).partitions.get(key))
        if part.hold or (layer_of(name) == "bronze" and any(v.blocks for v in part.verdicts))
    )
    for name, key in sorted(doubtful):
        verdicts = lake.table(name).partition(key).verdicts
        yield from (CheckResult(name, key, verdict) for verdict in verdicts if verdict.blocks)
