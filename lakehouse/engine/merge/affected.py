"""Which partitions a change to a ledger reaches, so that only those are merged again."""

from collections.abc import Iterable, Sequence

import polars as pl

from lakehouse.engine.compile.placement import in_partitions, keys_in
from lakehouse.engine.merge.index import may_have
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.storage.data.sizes import rebatched
from lakehouse.storage.records import LedgerEntry
from lakehouse.tables.partitioning import Partitioning, PartitionKey
from lakehouse.tables.table import Table


def affected_partitions(
    table: Table, old: Ledger, new: Ledger, partitioning: Partitioning, limit: int
) -> set[PartitionKey]:
    """Return the partitions of the rows that came or went, and of all that share their keys.

    Keys are read `limit` bytes at a time.
    """
    merged = old.state.merged
    # These have entered or left the calendar.
    crossed = {key for key in merged if merged[key].inside != (key in partitioning)}
    before, after = ({e.key: e for e in ledger.entries} for ledger in (old, new))
    went = [e for e in old.entries if after.get(e.key) != e or crossed & e.partitions.keys()]
    came = [e for e in new.entries if before.get(e.key) != e or crossed & e.partitions.keys()]
    affected = crossed | _partitions(table, [*went, *came])
    if len(came) == len(after) or affected >= _partitions(table, new.entries):
        return affected
    changes = [(old, went), (new, came)]
    affected |= _wiped(table, new, changes)
    if not table.is_keyed:
        return affected
    for ledger, entries in changes:
        pieces = (rows.select("_key").collect() for rows in ledger.pieces(entries, limit))
        for keys in rebatched(pieces, limit):
            if (rivals := sharing_keys(new, keys, ["_partition", "_delivery"])) is None:
                continue
            affected |= keys_in(rivals["_partition"])
            if table.books_corrections:
                affected.update(after[key].arrival for key in rivals["_delivery"].unique())
    return affected


def sharing_keys(
    ledger: Ledger, keys: pl.DataFrame, columns: list[str], apart_from: Iterable[PartitionKey] = ()
) -> pl.DataFrame | None:
    """Return some columns of a ledger's rows that have these keys, or None if no entry may."""
    skipped = set(apart_from)
    others = (entry for entry in ledger.entries if entry.partitions.keys() - skipped)
    rows = ledger.scan(may_have(ledger.store, others, keys["_key"]))
    if rows is None:
        return None
    rows = rows.filter(~in_partitions(skipped)) if skipped else rows
    found = rows.join(keys.unique().lazy(), on="_key", how="semi").select(columns)
    return found.collect(engine="streaming")


def _wiped(
    table: Table, new: Ledger, changes: Iterable[tuple[Ledger, list[LedgerEntry]]]
) -> set[PartitionKey]:
    """Return the partitions that the wipes among some entries reach, and their keys' others."""
    scans = [own.scan(entry for entry in entries if entry.wipes) for own, entries in changes]
    found = [rows.filter("_wipes").select("_identity") for rows in scans if rows is not None]
    if not found or (rows := new.scan(new.entries)) is None:
        return set()
    if (identities := pl.concat(found).collect().to_series()).has_nulls():  # a truncate
        return _partitions(table, new.entries)
    reached = rows.filter(pl.col("_identity").is_in(identities.implode()))
    keys = reached.select("_partition", "_key").unique().collect(engine="streaming")
    partitions = keys_in(keys["_partition"])
    if (rivals := sharing_keys(new, keys.select("_key"), ["_partition"])) is not None:
        partitions |= keys_in(rivals["_partition"])
    return partitions


def _partitions(table: Table, entries: Sequence[LedgerEntry]) -> set[PartitionKey]:
    """Return the partitions that some entries have rows in, or book reversals in."""
    found = {key for entry in entries for key in entry.partitions}
    if table.books_corrections:
        found.update(entry.arrival for entry in entries)
    return found
