"""Taking suppressed people's rows out of a source's deliveries: their bytes, and bronze's files."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from lakehouse.concurrency import in_parallel
from lakehouse.engine.ingest.finder import Finder
from lakehouse.hashing import hash_of
from lakehouse.sources.chunk import LINE, PROBLEM
from lakehouse.sources.connectors.base import keep_raw
from lakehouse.sources.formats.log_file import write_without
from lakehouse.sources.formats.redacted import write_redacted
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import are_intact, scan, write_rows
from lakehouse.storage.data.ranges import whole_file
from lakehouse.storage.data.sizes import PIECE_BYTES
from lakehouse.storage.io.local import sha256_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile, Delivery, Redaction

_REMOVED = "it could not be read, and was removed since it names a person who has been erased"


class Redactor:
    """Writes new files for one source. What several releases share is written once.

    `erasure` names the one that the rows are put down to.
    """

    def __init__(self, finder: Finder, store: ObjectStore, erasure: str = "") -> None:
        self.finder, self._store, self._erasure = finder, store, erasure
        self.lines: dict[str, set[int]] = defaultdict(set)  # that are gone, by delivery
        self.suspects: set[str] = set()  # raw files that mention someone outside their rows
        self._files: dict[str, _Remains] = {}  # by the path that each replaces
        self._raw: dict[tuple[str, str, str], tuple[str, Redaction]] = {}
        self._is_mentioned: dict[str, bool] = {}

    def prepare(self, deliveries: Iterable[Delivery]) -> None:
        """Write side by side the files that `redacted` will need for some deliveries."""
        kept = [each for each in deliveries if not (each.expired or each.error)]
        files = {file.path: file for each in kept for file in each.files}
        holding = [file for file in files.values() if self.finder.rows_in(file).height]
        list(in_parallel(self._remains, holding))
        list(in_parallel(self.redacted, {(d.raw_path, d.code, d.key): d for d in kept}.values()))

    def has_rows_in(self, delivery: Delivery) -> bool:
        """Return whether any of a delivery's rows is to go."""
        found = map(self.finder.rows_in, delivery.files)
        return any(rows.height and delivery.key in rows["_delivery"] for rows in found)

    def redacted(self, delivery: Delivery) -> Delivery:
        """Return a delivery without those rows. One of the `suspects` keeps nothing but rows."""
        if delivery.expired:
            return delivery
        if delivery.error:
            return self._unreadable(delivery)
        files, gone = [], set[int]()
        for file in delivery.files:
            remains = self._remains(file)
            gone.update(remains.lines.get(delivery.key, ()))
            files.append(remains.of(file))
        left = tuple(filter(None, files))
        if left != delivery.files:
            delivery = replace(delivery, files=left)
        if not (gone or delivery.raw_path in self.suspects):
            return delivery
        lines = sorted(gone)
        self.lines[delivery.key].update(lines)
        if (key := (delivery.raw_path, delivery.code, hash_of(lines))) not in self._raw:
            self._raw.setdefault(key, self._copy(delivery, lines))  # a thread may have been first
        raw_path, redaction = self._raw[key]
        rows = delivery.rows - len(lines)
        return replace(delivery, raw_path=raw_path, redaction=redaction, rows=rows, notes=())

    def _unreadable(self, delivery: Delivery) -> Delivery:
        if (path := delivery.raw_path) not in self._is_mentioned:
            self._is_mentioned[path] = self._store.exists(path) and self.finder.is_mentioned_in(
                delivery
            )
        if not self._is_mentioned[path]:
            return delivery
        redaction = Redaction("", 0, "removed", {self._erasure: 0}, path)
        return replace(delivery, expired=True, error=_REMOVED, redaction=redaction)

    def _remains(self, file: DataFile) -> "_Remains":
        """Return what is left of a file of bronze, which is written the first time."""
        if file.path not in self._files:
            found, new, lines = self.finder.rows_in(file), None, {}
            if found.height:
                rows = scan(self._store, [whole_file(file)]).collect()
                is_gone = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(found["row"].implode())
                folder = "/".join(file.path.split("/")[:2])  # its source's, under its name then
                if (kept := rows.filter(~is_gone)).height:
                    new = write_rows(self._store, folder, kept, bounds=False)
                lines = dict(found.group_by("_delivery").agg(LINE).rows())
            self._files[file.path] = _Remains(new, found["row"].to_list(), lines)
        return self._files[file.path]

    def _copy(self, delivery: Delivery, lines: list[int]) -> tuple[str, Redaction]:
        """Store a delivery's bytes again, without some lines. Its files already lack them."""
        store, was = self._store, delivery.redaction
        with store.temporary() as copy:
            if delivery.position:
                with store.local_copy(delivery.raw_path) as original:
                    write_without(original, copy, lines)
            else:
                _write_rows_of(store, delivery, copy)
            sha256, size = sha256_of(copy), copy.stat().st_size
            path = keep_raw(store, copy)
        rows = dict(was.rows) if was else {}
        rows[self._erasure] = rows.get(self._erasure, 0) + len(lines)
        first_path = was.first_path if was else delivery.raw_path
        return path, Redaction(sha256, size, hash_of(was and was.mark, lines), rows, first_path)


class _Remains(NamedTuple):
    """What is left of a file of bronze."""

    file: DataFile | None
    gone: list[int]  # the places of the rows that it has lost, in order
    lines: dict[str, list[int]]  # the same rows, by delivery

    def of(self, old: DataFile) -> DataFile | None:
        """Return what is left of one of its ranges, if anything is."""
        if not self.gone:
            return old
        start, end = (place - bisect_left(self.gone, place) for place in (old.start, old.end))
        if (new := self.file) is None or start == end:
            return None
        if end - start == new.rows:
            return new
        statistics = "" if start else new.statistics
        return replace(
            new, start=start, rows=end - start, pack_rows=new.rows, statistics=statistics
        )


def restore_redacted(store: ObjectStore, delivery: Delivery) -> bool:
    """Write a redacted file's lost copy again from bronze, and say if it came out the same."""
    if delivery.position or not are_intact(store, delivery.files):
        return False
    with store.temporary() as copy:
        _write_rows_of(store, delivery, copy)
        if is_same := sha256_of(copy) == delivery.stored.sha256:
            store.create(delivery.raw_path, copy)
            store.sync()
    return is_same


def _write_rows_of(store: ObjectStore, delivery: Delivery, path: Path) -> None:
    columns = {**dict.fromkeys([*delivery.columns, PROBLEM], pl.String()), LINE: pl.Int64()}
    files = FileSet(store, delivery.files, {**columns, "_delivery": pl.String()})
    own = (
        rows.filter(_delivery=delivery.key).drop("_delivery") for rows in files.pieces(PIECE_BYTES)
    )
    write_redacted(path, columns, map(pl.LazyFrame.collect, own))
