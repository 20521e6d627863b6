"""`reproduce`: rebuilding partitions from bronze with the code that built them, and comparing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lakehouse.engine.workspace.provenance import BuildRecord, Provenance, deliveries_behind
from lakehouse.engine.workspace.workspace import system_clock
from lakehouse.errors import UsageError
from lakehouse.installation import library_versions
from lakehouse.operations.recorded_replay import RecordedReplay
from lakehouse.operations.replay import Mismatch
from lakehouse.operations.verify import choose_sample, record_rebuilds
from lakehouse.progress import Progress, no_progress
from lakehouse.settings import Settings
from lakehouse.storage.metadata.opening import open_log
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.partitioning import PartitionKey


@dataclass
class Reproduction:
    """What `reproduce` rebuilt, and what it found."""

    table: str
    release: int
    partitions: list[PartitionKey]
    rebuilt: dict[str, list[PartitionKey]] = field(default_factory=dict)  # those, and all upstream
    rows: int = 0  # that were compared
    mismatches: list[Mismatch] = field(default_factory=list)
    impossible: list[str] = field(default_factory=list)  # why some could not be rebuilt
    libraries: dict[str, dict[str, str | None]] = field(default_factory=dict)  # that differ

    @property
    def passed(self) -> bool:
        return not self.mismatches and not self.impossible


def reproduce(
    settings: Settings,
    release: Release,
    table: str,
    partition: str | None,
    *,
    sample: int | None,
    seed: int,
    progress: Progress = no_progress,
) -> Reproduction:
    """Rebuild `sample` partitions, or all, with the recorded code. Today's project is not used."""
    keys, log = release.published_keys(table, partition), open_log(settings)
    if table.startswith("bronze.") or not keys:
        raise UsageError(f"{table} has nothing built to reproduce. Name a silver or gold table.")
    keys = choose_sample(release.table(table), keys, sample, seed)
    found = Reproduction(table, release.number, keys)
    groups = defaultdict(list)  # by the release that has their inputs, and the code that built them
    for record in Provenance(log).ancestry(release, table, keys):
        if obstacle := _obstacle(record):
            some = ", ".join(map(str, record.keys[:3]))
            found.impossible.append(f"{record.table} {some}: {obstacle}")
        else:
            groups[record.home, record.checkout.files].append(record)
        for name, now in library_versions().items():
            if (then := record.manifest.libraries.get(name)) != now:
                found.libraries[name] = {"then": then, "now": now}
    for done, records in enumerate(groups.values()):
        progress("versions of the code", done, len(groups))
        _rebuild(settings, records, found)
    _use_present_names(release, found)
    # An input that differs, or that is out of reach, leaves the table itself unproven.
    blamed = [m for m in found.mismatches if m.table != table][:1]
    if blamed and not any(m.table == table for m in found.mismatches):
        cause = f"That is in its input {blamed[0].table}."
        blamed = [Mismatch(table, key, cause, blamed[0].difference) for key in keys]
    proven = {} if found.impossible and not found.mismatches else found.rebuilt
    record_rebuilds(log, release, system_clock(), proven, [*found.mismatches, *blamed])
    return found


def _use_present_names(release: Release, found: Reproduction) -> None:
    """Name each table as the release does, though its recorded code has a former name."""
    headers = release.manifest.tables
    names = {old: new for new in headers for old in headers[new].former_names if old not in headers}
    found.mismatches = [replace(m, table=names.get(m.table, m.table)) for m in found.mismatches]
    for old in names.keys() & found.rebuilt.keys():
        keys = {*found.rebuilt.pop(old), *found.rebuilt.get(names[old], ())}
        found.rebuilt[names[old]] = sorted(keys)


def _obstacle(record: BuildRecord) -> str:
    """Return why a build cannot be replayed, or "" if it can."""
    if record.home is None:
        return f"its inputs have moved on, and release {record.manifest.release} has expired."
    expired = [d.name for _, d in deliveries_behind(record, record.home) if d.expired]
    return f"its delivery {expired[0]} has expired." if expired else ""


def _rebuild(settings: Settings, records: Sequence[BuildRecord], found: Reproduction) -> None:
    """Rebuild what one version of the code built, on inputs that are rebuilt in their turn."""
    home, codes = records[0].home, {record.table: record.code for record in records}
    assert home is not None
    targets: dict[str, set[PartitionKey]] = defaultdict(set)
    for record in records:
        targets[record.table].update(record.keys)
        for source, delivery in deliveries_behind(record, home):
            targets[source].add(delivery.day)
    job = RecordedReplay(settings, home.manifest, records[0].checkout, codes, dict(targets))
    found.mismatches += job.run_in_subprocess()
    for name in codes:
        found.rebuilt[name] = sorted({*targets[name], *found.rebuilt.get(name, ())})
        found.rows += home.table(name).rows(home.store, targets[name]).row_count
