"""Proving on a copy that recovery works, and how long it takes."""

import io
import time
from dataclasses import dataclass
from datetime import date

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.catalog import DRILLS
from lakehouse.engine.commit.packs import substitute
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.engine.state.change import PartitionSet
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError
from lakehouse.operations.check import record_checks
from lakehouse.operations.replay import difference, replay, replayable
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.data.packs import repack
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.metadata.inventory import find_damage
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import CheckResult, ReplayResult
from lakehouse.tables.partitioning import Grain, PartitionKey, midnight, period_of


@dataclass(frozen=True)
class Drill:
    """What a drill corrupted, what it detected, and how the replay went."""

    table: str
    extent: Grain
    partitions: list[PartitionKey]
    rows: int
    corrupted: int  # files
    detected: int
    replayed: dict[str, list[PartitionKey]]
    differences: list[str]
    seconds: float  # to detect and to replay
    promised_seconds: float

    @property
    def is_sound(self) -> bool:
        return self.detected == self.corrupted and not self.differences

    @property
    def is_in_time(self) -> bool:
        return self.seconds <= self.promised_seconds


def drill(
    workspace: Workspace,
    name: str | None,
    day: date | None,
    extent: Grain,
    progress: Progress = no_progress,
) -> Drill:
    """Corrupt a copy of some partitions, replay them from bronze, and compare.

    By default it takes the first table that reads a source, on its newest day with rows.
    """
    release, fresh = workspace.published_release(), replayable(workspace)
    table, keys = _choose(workspace, release, fresh, name, day, extent)
    targets = _targets(workspace, release, fresh, table, keys)
    with overlay(release.store) as copy:
        damaged = _with_own_files(Release(copy, release.manifest), table.name, keys)
        files = damaged.table(table.name).rows(copy, keys).files
        for file in files:
            rows, spoiled = pl.read_parquet(copy.read(file.path)), io.BytesIO()
            rows.head(rows.height // 2).write_parquet(spoiled)
            copy.write(file.path, spoiled.getvalue())
        start = time.monotonic()
        detected = {damage.item.path for damage in find_damage(damaged, [table.name], progress)}
        with replay(workspace, damaged, targets, progress=progress) as rebuilt:
            seconds = time.monotonic() - start
            differences = [
                f"{target} {key}: {found.message}"
                for target in workspace.tables.models(targets)
                for key in sorted(targets[target])
                if (found := difference(key, release, rebuilt, target, workspace.settings.memory))
            ]
    result = Drill(
        table.name,
        extent,
        sorted(keys),
        rows=sum(file.rows for file in files),
        corrupted=len(files),
        detected=len(detected & {file.path for file in files}),
        replayed={target: sorted(replayed) for target, replayed in targets.items()},
        differences=differences,
        seconds=round(seconds, 3),
        promised_seconds=table.contract.seconds(f"replay_{extent}") or 0,
    )
    _record(workspace, release, result)
    return result


def _record(workspace: Workspace, release: Release, done: Drill) -> None:
    """Record a drill's verdict, and make it the latest drill of each table that it replayed."""
    check, now = DRILLS[done.extent], workspace.clock()
    verdict = check.judge(done.seconds, done.promised_seconds, "its replay took {}")
    fault = ""
    if not done.is_sound:
        fault = "; ".join(done.differences[:3]) or "a corrupted file went unnoticed"
        verdict = replace(verdict, passed=False, blocking=True, message=fault)
    outcome = ReplayResult(now, done.seconds, fault)
    replays = {(name, check.name): outcome for name, keys in done.replayed.items() if keys}
    checked = CheckResult(done.table, done.partitions[0], verdict)
    record_checks(workspace.log, release, now, [checked], replays)


def _with_own_files(copy: Release, table: str, keys: set[PartitionKey]) -> Release:
    """Return a release in which some partitions share no file, so only they are corrupted."""
    edit, files = Transaction(copy, copy.store), copy.table(table).rows(copy.store, keys).files
    packed = ([file] for file in files if file.pack_rows)
    substitute(edit, table, repack(copy.store, table_folder(table), packed))
    header = replace(edit.table(table).header, pages=copy.write_pages(edit.table(table)))
    return Release(
        copy.store, replace(copy.manifest, tables=copy.manifest.tables | {table: header})
    )


def _choose(
    workspace: Workspace,
    release: Release,
    fresh: PartitionSet,
    name: str | None,
    day: date | None,
    extent: Grain,
) -> tuple[CompiledModel, set[PartitionKey]]:
    """Return the table and the partitions to corrupt. Raises UsageError if there are none."""
    calendar, names = workspace.calendar(release), workspace.project.select([name] if name else [])
    tables = [table for table in workspace.tables.models(names).values() if table.declared.source]
    for table in sorted(tables, key=lambda table: table.grain is None):
        partitioning = calendar.partitioning(table.grain)
        keys = release.table(table.name).filled.keys() & fresh[table.name] & {*partitioning.keys}
        if keys and table.grain:
            moment = midnight(day, calendar.zone) if day else partitioning.period(max(keys)).start
            keys &= {*partitioning.within(period_of(extent, moment, calendar.zone))}
        if keys:
            return table, keys
    raise UsageError(
        "There is nothing to drill on. It takes a table that reads a source, and a day that has "
        "rows, is up to date, and whose deliveries are still kept."
    )


def _targets(
    workspace: Workspace,
    release: Release,
    fresh: PartitionSet,
    table: CompiledModel,
    keys: set[PartitionKey],
) -> PartitionSet:
    """Return the partitions from the delivered bytes, through the corrupted ones, to gold."""
    sources, calendar = Sources(release, table.declared.sources), workspace.calendar(release)
    behind = {d for key in keys for d in release.table(table.name).merged[key].deliveries}
    filed = list(map(sources.origin, behind))
    targets = {name: {d.day for source, d in filed if source == name} for name in sources.names}
    periods = [calendar.partitioning(table.grain).period(key) for key in keys]
    for name in workspace.project.select([f"{table.name}+"]):
        partitioning = calendar.partitioning(workspace.tables[name].grain)
        targets[name] = partitioning.within_any(periods) & fresh[name]
    return targets
