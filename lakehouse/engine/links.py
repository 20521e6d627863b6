"""Partitions that a moved key ties together. They are published in one release, or held as one."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from lakehouse.engine.draft import Draft
from lakehouse.storage.release import TableState


def link(draft: Draft, table: str, groups: Iterable[Collection[str]]) -> None:
    state = draft.table(table)
    added: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        first, *others = sorted(set(group))
        for other in others:
            added[first].add(other)
            added[other].add(first)
    parts = {key: state.partition(key) for key in added}
    draft.put(
        table, (replace(p, links=tuple(sorted({*p.links, *added[k]}))) for k, p in parts.items())
    )


def unlink(draft: Draft, table: str, keys: Iterable[str]) -> None:
    state = draft.table(table)
    draft.put(
        table, [replace(state.partitions[k], links=()) for k in keys if k in state.partitions]
    )


def linked_groups(state: TableState) -> list[set[str]]:
    groups: list[set[str]] = []
    seen: set[str] = set()
    for key, partition in state.partitions.items():
        if partition.links and key not in seen:
            members = [key]
            seen.add(key)
            for member in members:
                unseen = [other for other in state.partition(member).links if other not in seen]
                seen.update(unseen)
                members += unseen
            groups.append(set(members))
    return groups
