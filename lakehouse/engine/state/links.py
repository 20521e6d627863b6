"""Partitions that a moved key ties together. They are published in one release, or held as one."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from lakehouse.engine.state.transaction import Transaction
from lakehouse.storage.metadata.release import TableState
from lakehouse.tables.partitioning import PartitionKey


def link(transaction: Transaction, table: str, groups: Iterable[Collection[PartitionKey]]) -> None:
    """Tie each group's partitions together."""
    added: dict[PartitionKey, set[PartitionKey]] = defaultdict(set)
    for first, *others in (sorted(set(group)) for group in groups):
        for other in others:
            added[first].add(other)
            added[other].add(first)
    parts = map(transaction.table(table).partition, added)
    transaction.put(
        table, (replace(p, links=tuple(sorted({*p.links, *added[p.key]}))) for p in parts)
    )


def unlink(transaction: Transaction, table: str, keys: Iterable[PartitionKey]) -> None:
    parts = map(transaction.table(table).partitions.get, keys)
    transaction.put(table, [replace(part, links=()) for part in parts if part])


def linked_groups(state: TableState) -> list[set[PartitionKey]]:
    """Return the groups of partitions that are tied together, directly or not."""
    groups, seen = [], set[PartitionKey]()
    for key, partition in state.partitions.items():
        if partition.links and key not in seen:
            seen.add(key)
            members = [key]
            for member in members:  # which grows
                unseen = set(state.partition(member).links) - seen
                seen |= unseen
                members += unseen
            groups.append(set(members))
    return groups
