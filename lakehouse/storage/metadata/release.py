"""A release as a value: its manifest, and each table's records, read when first asked for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lakehouse.caching import cached_by_identity
from lakehouse.errors import UsageError, suggest
from lakehouse.hashing import hash_of
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.ranges import gathered
from lakehouse.storage.data.types import from_delta
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.pages import Pages, Written
from lakehouse.storage.records import (
    Activity,
    Delivery,
    Hold,
    LedgerEntry,
    Manifest,
    MergedPartition,
    Partition,
    TableHeader,
    Version,
)
from lakehouse.tables.partitioning import PartitionKey

# Each attribute of `TableState` that holds records, by the name that its pages are stored under.
_PAGED = {name: name for name in ("partitions", "deliveries", "entries", "activity")}
_PAGED["feeds"] = "merged"


@dataclass(frozen=True)
class TableState:
    """One table in one release. Each mapping is by its records' keys."""

    header: TableHeader = field(default_factory=TableHeader)
    partitions: Mapping[PartitionKey, Partition] = field(default_factory=dict)
    deliveries: Mapping[str, Delivery] = field(default_factory=dict)
    entries: Mapping[str, LedgerEntry] = field(default_factory=dict)
    merged: Mapping[PartitionKey, MergedPartition] = field(default_factory=dict)
    activity: Mapping[str, Activity] = field(default_factory=dict)

    def partition(self, key: PartitionKey) -> Partition:
        """Return a partition's record, which is blank if it was never built."""
        return self.partitions.get(key) or Partition(key)

    @cached_property
    def published(self) -> dict[PartitionKey, Version]:
        return {key: part.published for key, part in self.partitions.items() if part.published}

    @property
    def filled(self) -> dict[PartitionKey, Version]:
        """The published partitions that have rows."""
        return {key: version for key, version in self.published.items() if version.files}

    @property
    def holds(self) -> dict[PartitionKey, Hold]:
        return {key: part.hold for key, part in self.partitions.items() if part.hold}

    @property
    def digest(self) -> str:
        """A hash of all of the table's published rows."""
        return self.digest_of(None)

    def digest_of(self, columns: Sequence[str] | None) -> str:
        """Return a hash of the table's published rows, when only some columns are read."""
        return hash_of(sorted((str(key), each) for key, each in self.digests(columns).items()))

    def digests(self, columns: Sequence[str] | None) -> Mapping[PartitionKey, str]:
        """Return the digest of some columns, or of all, in each partition that has rows."""
        return _digests(self.partitions, columns)

    def rows(self, store: ObjectStore, keys: Iterable[PartitionKey] | None = None) -> FileSet:
        """Return the published rows of some partitions in their order, or of all in whole files."""
        versions = self.published.values() if keys is None else map(self.published.get, keys)
        files = tuple(file for version in versions if version for file in version.files)
        files = tuple(gathered(files)) if keys is None else files
        return FileSet(store, files, from_delta(self.header.columns))


@cached_by_identity
def _digests(
    partitions: Mapping[PartitionKey, Partition], columns: Sequence[str] | None
) -> dict[PartitionKey, str]:
    return {
        key: version.digest if columns is None else version.digest_of(columns)
        for key, part in partitions.items()
        if (version := part.published) and version.digest
    }


class Release:
    """One entry of the release log. `known` is an earlier release's pages, to reuse."""

    def __init__(self, store: ObjectStore, manifest: Manifest, known: Pages | None = None) -> None:
        self.store, self.manifest = store, manifest
        own = (name for header in manifest.tables.values() for name in header.page_names)
        self.pages = known.only(own) if known else Pages(store)
        self._tables: dict[str, TableState] = {}

    @property
    def number(self) -> int:
        return self.manifest.release

    @property
    def changed(self) -> list[str]:
        """The tables whose records it does not share with the release before."""
        return [name for name, own in self.manifest.tables.items() if own.release == self.number]

    @property
    def renaming(self) -> dict[str, str]:
        """The new name of each table that is shown as the next release will rename it."""
        headers = self.manifest.tables.items()
        return {old: name for name, header in headers if (old := header.name_in(self.number))}

    def table(self, name: str) -> TableState:
        """Return a table's records, which are empty if the release lacks it."""
        if name not in self._tables:
            header = self.manifest.tables.get(name, TableHeader())
            records = {_PAGED[k]: self.pages.read(name, k, own) for k, own in header.pages.items()}
            self._tables[name] = TableState(header, **records)
        return self._tables[name]

    def hidden_columns(self, name: str) -> set[str]:
        """Return the columns whose values no sample of a table may show.

        A quarantined row has its sources' columns. Their own, such as a ragged row's, may hold any.
        """
        own = self.manifest.tables.get(name, TableHeader())
        headers = [own, *(self.manifest.tables.get(each, own) for each in own.sources)]
        hidden = {column for header in headers for column in header.personal}
        others = (column for header in headers for column in header.columns if column[0] == "_")
        return hidden.union(others) if hidden else hidden

    def published_keys(self, table: str, written: str | None = None) -> list[PartitionKey]:
        """Return a table's published keys, or the one that a user wrote. Both must exist."""
        if table not in self.manifest.tables:
            hint = suggest(table, self.manifest.tables)
            raise UsageError(f"Release {self.number} has no table {table}. {hint}", table=table)
        keys = sorted(self.table(table).published)
        chosen = [key for key in keys if written in (None, str(key))]
        if written is not None and not chosen:
            known = f"It has {keys[0]} to {keys[-1]}." if keys else "It has none."
            problem = f"{table} has no partition {written} in release {self.number}. {known}"
            raise UsageError(problem, table=table, value=written)
        return chosen

    def write_pages(
        self, state: TableState, written: Written | None = None
    ) -> dict[str, tuple[str, ...]]:
        """Write a table's records for the next release, and return the pages' names by kind."""
        return {
            kind: self.pages.write(kind, records, state.header.pages.get(kind, ()), written)
            for kind, attribute in _PAGED.items()
            if (records := getattr(state, attribute))
        }
