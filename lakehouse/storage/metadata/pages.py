"""A table's records, in immutable files that releases share."""

import gzip
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar
from zlib import crc32

import msgspec
from isal import igzip, isal_zlib
from xxhash import xxh3_128_digest

from lakehouse.errors import DamagedFileError
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import (
    Activity,
    Delivery,
    LedgerEntry,
    MergedPartition,
    Partition,
    decode,
    encode,
)

T = TypeVar("T")

Written = dict[bytes, str]  # the names of some pages, by a hash of their content
PAGES = "_pages"
_USUAL_SIZE = 256
_UNREADABLE = (msgspec.DecodeError, gzip.BadGzipFile, EOFError, isal_zlib.error)
# The kinds of record, by their stored names.
_KINDS: dict[str, Any] = {
    "partitions": list[Partition],
    "deliveries": list[Delivery],
    "entries": list[LedgerEntry],
    "activity": list[Activity],
    "feeds": list[MergedPartition],
}


class Pages:
    """A cache of pages. Each is read once, and written only if its records have changed."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._records: dict[str, list[Any]] = {}
        self._joined: dict[tuple[str, ...], dict[Any, Any]] = {}  # by the pages' names
        self._derived: dict[str, dict[object, Any]] = {}  # by page, and then by function

    def only(self, names: Iterable[str]) -> "Pages":
        """Return a cache of only the named pages, for the next release to reuse."""
        kept = Pages(self._store)
        kept._records = {name: self._records[name] for name in names if name in self._records}
        kept._derived = {name: self._derived.setdefault(name, {}) for name in kept._records}
        joined = self._joined.copy().items()
        kept._joined = {own: each for own, each in joined if kept._records.keys() >= {*own}}
        return kept

    def read(self, table: str, kind: str, names: Sequence[str]) -> Mapping[Any, Any]:
        """Return the records in some pages, by their keys. The same pages give the same object."""
        if (own := tuple(names)) not in self._joined:
            pages = (self._page(table, kind, name) for name in names)
            self._joined[own] = {record.key: record for page in pages for record in page}
        return self._joined[own]

    def derive(self, table: str, kind: str, name: str, function: Callable[[list[Any]], T]) -> T:
        """Return what a pure function gives for a page's records, calling it once for each page."""
        known: dict[object, T] = self._derived.setdefault(name, {})
        if function not in known:
            known[function] = function(self._page(table, kind, name))
        return known[function]

    def _page(self, table: str, kind: str, name: str) -> list[Any]:
        if name not in self._records:
            try:
                self._records[name] = decode(igzip.decompress(self._store.read(name)), _KINDS[kind])
            except _UNREADABLE:
                raise DamagedFileError(self._store.url(name), table=table) from None
        return self._records[name]

    def write(
        self,
        kind: str,
        records: Mapping[Any, Any],
        were: Sequence[str],
        written: Written | None = None,
    ) -> tuple[str, ...]:
        """Store records, and return their pages' names. Unchanged pages in `were` are reused.

        A writer of many releases gives `written`. It gains the new pages, which are reused too.
        """
        earlier = {self._records[name][0].key: name for name in were if name in self._records}
        names = []
        for page in _cut(records):
            name = earlier.get(page[0].key)
            if name is None or self._records[name] != page:
                name = self._write_page(kind, encode(page), written)
            names.append(name)
        return tuple(names)

    def _write_page(self, kind: str, content: bytes, written: Written | None) -> str:
        if written is None:
            name = self._create(content)
            self._records[name] = decode(content, _KINDS[kind])  # as any reader gets them
            return name
        if (digest := xxh3_128_digest(content)) not in written:
            written[digest] = self._create(content)
        return written[digest]

    def _create(self, content: bytes) -> str:
        name = f"{PAGES}/{self._store.new_name()}.json.gz"
        self._store.create(name, igzip.compress(content, mtime=0))
        return name


def _cut(records: Mapping[Any, Any]) -> Iterator[list[Any]]:
    """Cut records into pages by a hash of their keys, so that an insert changes only one page."""
    page = []
    for key in sorted(records, key=str):
        page.append(records[key])
        if crc32(str(key).encode()) % _USUAL_SIZE == 0:
            yield page
            page = []
    if page:
        yield page
