"""A release as a value: its manifest, and each table's records, read when first asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from lakehouse.hashing import hash_of
from lakehouse.storage.pages import KINDS, Pages
from lakehouse.storage.parquet import FileSet
from lakehouse.storage.records import (
    Activity,
    Delivery,
    Entry,
    Feed,
    Manifest,
    Partition,
    TableHeader,
    Version,
)
from lakehouse.storage.store import Store
from lakehouse.storage.types import from_delta


@dataclass(frozen=True)
class TableState:
    """One table in one release. Each mapping is by its records' keys."""

    header: TableHeader = field(default_factory=TableHeader)
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    deliveries: Mapping[str, Delivery] = field(default_factory=dict)
    entries: Mapping[str, Entry] = field(default_factory=dict)
    feeds: Mapping[str, Feed] = field(default_factory=dict)
    activity: Mapping[str, Activity] = field(default_factory=dict)

    def partition(self, key: str) -> Partition:
        return self.partitions.get(key) or Partition(key)

    @cached_property
    def published(self) -> dict[str, Version]:
        return {key: part.published for key, part in self.partitions.items() if part.published}

    @property
    def digest(self) -> str:
        return hash_of(sorted((key, v.digest) for key, v in self.published.items() if v.digest))

    def rows(self, store: Store, keys: Iterable[str] | None = None) -> FileSet:
        """The published rows of some partitions, or of all."""
        versions = (
            self.partition(k).published for k in (self.partitions if keys is None else keys)
        )
        files = tuple(file for version in versions if version for file in version.files)
        return FileSet(store, files, from_delta(self.header.columns), self.header.folder_column)


class Release:
    def __init__(self, store: Store, manifest: Manifest, known: Pages | None = None) -> None:
        self.store, self.manifest = store, manifest
        own = (name for header in manifest.tables.values() for name in header.page_names)
        self.pages = known.only(own) if known else Pages(store)
        self._tables: dict[str, TableState] = {}

    @property
    def number(self) -> int:
        return self.manifest.release

    def table(self, name: str) -> TableState:
        if name not in self._tables:
            header = self.manifest.tables.get(name, TableHeader())
            records = {kind: self.pages.read(kind, names) for kind, names in header.pages.items()}
            self._tables[name] = TableState(header, **records)
        return self._tables[name]

    def write_pages(self, state: TableState) -> dict[str, tuple[str, ...]]:
        """For the next release."""
        return {
            kind: self.pages.write(kind, records, state.header.pages.get(kind, ()))
            for kind in KINDS
            if (records := getattr(state, kind))
        }
