"""Looking deliveries up in a lake's records: by name, and by the partitions that they spoil."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from lakehouse.caching import cached_by_identity
from lakehouse.contracts.validation import DeliveryFault
from lakehouse.errors import NotFoundError, UsageError
from lakehouse.sources.deliveries import FEW, mixed_currencies
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Delivery, LedgerEntry, MergedPartition
from lakehouse.tables.names import short_name
from lakehouse.tables.partitioning import PartitionKey


def find_deliveries(release: Release, wanted: str) -> list[tuple[str, Delivery]]:
    """Return the source and record of each revision that matches `[source/]name[#revision]`."""
    known: dict[str, list[tuple[str, Delivery]]] = {}
    for source in release.manifest.tables:
        for d in release.table(source).deliveries.values():
            for prefix in ("", f"{source}/", f"{short_name(source)}/"):
                for name in (d.name, f"{d.name}#{d.revision}"):
                    known.setdefault(prefix + name, []).append((source, d))
    if wanted not in known:
        names = [n for n in known if n.startswith("bronze.") == ("/" in wanted) and "#" not in n]
        raise NotFoundError("delivery", wanted, names)
    if len(sources := sorted({source for source, _ in known[wanted]})) > 1:
        problem = f"Several sources have a delivery {wanted}. Write {sources[0]}/{wanted}"
        raise UsageError(f"{problem}, or the like.", value=wanted)
    return known[wanted]


def has_other_source(state: TableState, deliveries: Mapping[str, Delivery]) -> bool:
    """Return whether a table's ledger is of another source than the one with these deliveries."""
    unknown = state.entries.keys() - deliveries.keys()
    return bool(unknown and unknown.difference(*(d.absorbs for d in deliveries.values())))


def delivery_faults(
    state: TableState, source: Sources
) -> Mapping[PartitionKey, list[DeliveryFault]]:
    """Return, by partition, the deliveries behind it that have a fault or rows with no time."""
    return _faults(state.entries, state.merged, source.deliveries)


@cached_by_identity
def _faults(
    entries: Mapping[str, LedgerEntry],
    merges: Mapping[PartitionKey, MergedPartition],
    deliveries: Mapping[str, Delivery],
) -> Mapping[PartitionKey, list[DeliveryFault]]:
    found = defaultdict(list)
    counted = (deliveries.get(key) for key, entry in entries.items() if entry.counts)
    mixed = mixed_currencies(filter(None, counted))
    for key, entry in sorted(entries.items()):
        if key in mixed and not entry.fault:
            entry = replace(entry, fault=mixed[key])
        unplaced = merges.get(entry.arrival.unplaced)
        count = unplaced.invalid.get(key, 0) if unplaced else 0
        if not entry.counts or not (count or entry.fault) or key not in deliveries:
            continue
        merged = filter(None, map(merges.get, entry.partitions))
        affected = {merge.key for merge in merged if merge.inside and key in merge.deliveries}
        if affected or count or not entry.files:  # else later deliveries have replaced all of it
            delivery = deliveries[key]
            if not entry.files:
                affected = set(entry.partitions)
            affected = affected or {entry.arrival}
            # Bad bytes under an old name must not empty the days that the old bytes filled.
            revisions = (replace(delivery, revision=n).key for n in range(1, delivery.revision))
            for earlier in filter(None, map(entries.get, revisions)):
                affected.update(earlier.partitions)
            rows = max(entry.rows, FEW if delivery.position else 1)
            fault = DeliveryFault(delivery.name, key, count / rows, entry.fault)
            for partition in affected:
                found[partition].append(fault)
    return dict(found)


def deliveries_by_day(source: TableState) -> dict[PartitionKey, list[Delivery]]:
    """Return a source's deliveries, by the bronze partition that they are filed under."""
    days = defaultdict(list)
    for _, delivery in sorted(source.deliveries.items()):
        days[delivery.day].append(delivery)
    return days
