"""The tables and deliveries that each consumer of a pinned release saw."""

from dataclasses import dataclass

from lakehouse.engine.workspace.provenance import BuildRecord, Provenance, deliveries_behind
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Delivery, Pin


@dataclass(frozen=True)
class SeenTable:
    """A table as it was in a pinned release, with the hashes of the code that built it."""

    table: str
    rows: int
    digest: str
    code: list[str]


@dataclass(frozen=True)
class SeenDelivery:
    """A delivery that a consumer's tables were built from."""

    source: str
    delivery: str
    revision: int
    sha256: str


@dataclass(frozen=True)
class Consumer:
    """A pin, with the tables that it covers and the deliveries behind them."""

    name: str
    pin: Pin
    tables: list[SeenTable]
    deliveries: list[SeenDelivery]
    is_complete: bool  # False if a table was stale, on inputs that have since expired


def consumer(log: ReleaseLog, name: str, pin: Pin) -> Consumer:
    """Trace a pin's tables back to their deliveries."""
    release, provenance = log.release(pin.release), Provenance(log)
    names = pin.tables or [n for n in release.manifest.tables if not n.startswith("bronze.")]
    tables = []
    seen = set()
    is_complete = True
    for table in names:
        state = release.table(table)
        filled = state.filled
        code = sorted({version.fingerprint.code for version in filled.values()})
        tables.append(SeenTable(table, sum(v.rows for v in filled.values()), state.digest, code))
        if state.deliveries:  # a source
            seen |= {(table, d.name, d.revision, d.sha256) for d in state.deliveries.values()}
            continue
        for record in provenance.ancestry(release, table, filled):
            behind = [*deliveries_behind(record, release), *_deleting(record, release)]
            seen |= {(source, d.name, d.revision, d.sha256) for source, d in behind}
            if record.inputs and record.home is None:
                is_complete = False
    return Consumer(name, pin, tables, [SeenDelivery(*each) for each in sorted(seen)], is_complete)


def _deleting(record: BuildRecord, release: Release) -> list[tuple[str, Delivery]]:
    """Return every delivery that may hold a delete, since a delete leaves no row to trace."""
    lake = record.home or release
    state, known = lake.table(record.table), Sources(lake, record.sources)
    keys = {key for key, merge in state.merged.items() if merge.tombstones}
    entries = (e for e in state.entries.values() if e.counts and keys & e.partitions.keys())
    return [known.origin(entry.key) for entry in entries]
