"""A table's records, in immutable files that releases share."""

import gzip
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4
from zlib import crc32

import msgspec
from isal import igzip, isal_zlib

from lakehouse.errors import StorageError
from lakehouse.storage.records import Activity, Delivery, Entry, Feed, Partition
from lakehouse.storage.store import Store

PAGES = "_pages"
_USUAL_SIZE = 256
KINDS: dict[str, msgspec.json.Decoder[Any]] = {
    "partitions": msgspec.json.Decoder(list[Partition]),
    "deliveries": msgspec.json.Decoder(list[Delivery]),
    "entries": msgspec.json.Decoder(list[Entry]),
    "activity": msgspec.json.Decoder(list[Activity]),
    "feeds": msgspec.json.Decoder(list[Feed]),
}


class Pages:
    """Each is read once, and written only if its records have changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._records: dict[str, list[Any]] = {}

    def only(self, names: Iterable[str]) -> "Pages":
        """For another release, which has those."""
        kept = Pages(self._store)
        kept._records = {name: self._records[name] for name in names if name in self._records}
        return kept

    def read(self, kind: str, names: Sequence[str]) -> dict[str, Any]:
        for name in (name for name in names if name not in self._records):
            try:
                self._records[name] = KINDS[kind].decode(igzip.decompress(self._store.read(name)))
            except (msgspec.DecodeError, gzip.BadGzipFile, EOFError, isal_zlib.error):
                raise StorageError(
                    f"{self._store.url(name)} is damaged. Restore it from a backup."
                ) from None
        return {record.key: record for name in names for record in self._records[name]}

    def write(self, kind: str, records: Mapping[str, Any], were: Sequence[str]) -> tuple[str, ...]:
        """`were` is the pages that they came from."""
        earlier = {self._records[name][0].key: name for name in were if name in self._records}
        names = []
        for page in _cut(records):
            name = earlier.get(page[0].key)
            if name is None or self._records[name] != page:
                name, content = f"{PAGES}/{uuid4().hex}.json.gz", msgspec.json.encode(page)
                self._store.create(name, gzip.compress(content, compresslevel=3, mtime=0))
                self._records[name] = KINDS[kind].decode(content)  # as any reader gets them
            names.append(name)
        return tuple(names)


def _cut(records: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Keys decide where a page ends, so a record that is put in the middle changes one page."""
    page = []
    for key in sorted(records):
        page.append(records[key])
        if crc32(key.encode()) % _USUAL_SIZE == 0:
            yield page
            page = []
    if page:
        yield page
