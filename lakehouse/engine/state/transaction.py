"""The next release while it is being put together."""

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any, Protocol

from msgspec.structs import replace

from lakehouse.engine.state.change import Change
from lakehouse.errors import OutageError
from lakehouse.sources.connectors.base import Poll
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import Partition, TableHeader


class LakeState(Protocol):
    """Each table's records: a release, a transaction, or anything else that has them."""

    def table(self, name: str) -> TableState: ...


class Transaction:
    """The records that differ from a base release. Nothing is visible until it commits."""

    def __init__(self, base: Release, store: ObjectStore, change: Change | None = None) -> None:
        self.base, self.store, self.number = base, store, base.number + 1
        self.change = change or Change()
        self.kept_from = self.change.kept_from or base.manifest.kept_from
        self.tables = dict(self.change.tables)
        self.notes = list(self.change.notes)
        self.polls: dict[str, Poll] = {}  # by source
        self.pretended: dict[str, set[str]] = {}  # by table: the columns that a plan has made up

    def table(self, name: str) -> TableState:
        return self.tables.get(name) or self.base.table(name)

    def copy(self) -> "Transaction":
        """Return a transaction with the same records, in which to try something out."""
        other = copy.copy(self)
        other.tables, other.notes = dict(self.tables), []
        return other

    def update(self, name: str, **records: Any) -> None:
        """Replace some kinds of a table's records, such as its `deliveries`."""
        state = self.table(name)
        if any(getattr(state, kind) != new for kind, new in records.items()):
            self.tables[name] = dataclasses.replace(state, **records)

    def set_header(self, name: str, header: TableHeader) -> None:
        """Set a table's shape. Its pages, release and former names stay as they are."""
        own = self.table(name).header
        header = replace(header, pages=own.pages, release=own.release, renames=own.renames)
        self.update(name, header=header)

    def put(self, name: str, partitions: Iterable[Partition]) -> None:
        """Add or replace the records of some partitions."""
        if changed := {partition.key: partition for partition in partitions}:
            self.update(name, partitions={**self.table(name).partitions, **changed})

    @property
    def outages(self) -> list[OutageError]:
        """The sources and files that could not be reached."""
        return [outage for poll in self.polls.values() for outage in poll.outages]

    @property
    def changed(self) -> list[str]:
        """The tables that it renames, or whose records differ from the base's."""
        edited = (name for name, state in self.tables.items() if state != self.base.table(name))
        names = dict.fromkeys([*edited, *self.base.renaming.values()])
        return [name for name in names if name not in self.change.dropped]
