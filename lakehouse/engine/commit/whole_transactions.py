"""The tables that read one database's log. Their new rows are published or held together."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from lakehouse.engine.state.transaction import Transaction
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Hold, Partition
from lakehouse.tables.project import Project


def groups_among(project: Project, names: Collection[str]) -> list[list[str]]:
    """Return each database's readers in build order, with any tables that lie between them."""
    logs = {frozenset(project.with_whole_transactions([name])) for name in names} - {frozenset()}
    groups = []
    for log in sorted(logs, key=sorted):
        readers = log - project.sources.keys()
        between = project.upstream(readers) & {*project.select(f"{name}+" for name in log)}
        groups.append([name for name in project.models if name in between and name in names])
    return list(filter(None, groups))


def hold_as_one(transaction: Transaction, before: Mapping[str, TableState]) -> None:
    """Take back a group's new rows if any of it is held. `before` is each table as it was."""
    holds = ((name, hold) for name in before for hold in transaction.table(name).holds.values())
    if not (failed := next((name for name, hold in holds if hold.cause != "link"), None)):
        return
    reason = f"it shares its database's transactions with {failed}, which is held"
    for name, was in before.items():
        transaction.put(name, _taken_back(was, transaction.table(name), reason, transaction.number))
        if was.filled:
            transaction.set_header(name, was.header)


def _taken_back(was: TableState, now: TableState, reason: str, release: int) -> Iterator[Partition]:
    for key, version in now.published.items():
        part = was.partition(key)
        if version.digest != (part.published.digest if part.published else ""):
            hold = Hold(version.fingerprint, "link", reason)
            yield part if part.hold == hold else replace(part, hold=hold, release=release)
