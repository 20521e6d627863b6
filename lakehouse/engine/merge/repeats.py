"""Which deliveries count in a table. With no key, equal files count once if they give equal rows.

Only a query that can see a delivery's name or time can make different rows of equal files. Such
a query is run on every copy, and each entry in the ledger records a digest of what it gave.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse.contracts.conform import conform
from lakehouse.digests import row_hashes
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.sources.deliveries import effective, in_order
from lakehouse.storage.records import Delivery, LedgerEntry


def counting(
    table: CompiledModel, deliveries: Iterable[Delivery], entries: Mapping[str, LedgerEntry]
) -> set[str]:
    """Return the keys of the deliveries whose rows count, or may once they are in the ledger."""
    kept = [d for d in deliveries if not (d.key in entries and entries[d.key].skipped)]
    found = effective(kept, is_keyed=table.declared.is_keyed)
    for copies in sets_of_copies(table, kept):
        earlier: list[LedgerEntry | None] = []
        for delivery in copies:
            entry = entries.get(delivery.key)
            if delivery.expired and not (entry and entry.files):
                is_new = not earlier  # there is no telling any more
            else:
                is_new = not any(_gave_same_rows(entry, other) for other in earlier)
            if is_new:
                found.add(delivery.key)
            earlier.append(entry)
    return found


def sets_of_copies(table: CompiledModel, deliveries: Iterable[Delivery]) -> list[list[Delivery]]:
    """Return each set of equal files that a table's query may make different rows of, in order."""
    if not tells_copies_apart(table):
        return []
    deliveries, groups = list(deliveries), defaultdict(list)
    current = effective(deliveries, is_keyed=True)
    for delivery in in_order(d for d in deliveries if d.key in current):
        groups[delivery.sha256, delivery.folder_values].append(delivery)
    return [group for group in groups.values() if len(group) > 1]


def tells_copies_apart(table: CompiledModel) -> bool:
    """Return whether a table has no key, and a query that may read a delivery's name or time."""
    return not table.declared.is_keyed and table.query.may_read_origin


def output_sums(table: CompiledModel, output: pl.DataFrame, zone: ZoneInfo) -> dict[str, int]:
    """Add up the hashes of the rows that a query gave for each delivery."""
    rows, _ = conform(output, table.schema_columns, zone)
    parts = rows.select("_delivery", "_line", *table.schema_columns).group_by("_delivery")
    return {str(key): int(row_hashes(own.drop("_delivery")).sum()) for (key,), own in parts}


def _gave_same_rows(one: LedgerEntry | None, other: LedgerEntry | None) -> bool:
    if one is None or other is None:
        return False
    if one.output and other.output:
        return one.output == other.output
    # One expired before digests were recorded. Where its rows went is all that is left to go by.
    return (one.events or one.partitions) == (other.events or other.partitions)
