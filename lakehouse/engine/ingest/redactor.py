"""Taking suppressed people's rows out of a source's deliveries: their bytes, and bronze's files."""

from collections import defaultdict
from pathlib import Path

import polars as pl
from msgspec.structs import replace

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
        self._files: dict[str, DataFile | None] = {}  # by the path that each replaces
        self._raw: dict[tuple[str, str, str], tuple[str, Redaction]] = {}
        self._is_mentioned: dict[str, bool] = {}

    def redacted(self, delivery: Delivery, *, is_suspect: bool = False) -> Delivery:
        """Return a delivery without those rows. If it `is_suspect`, it keeps nothing but rows."""
        if delivery.expired:
            return delivery
        if delivery.error:
            return self._unreadable(delivery)
        files, lines = [], list[int]()
        for file in delivery.files:
            found = self.finder.rows_in(file)
            if found.height:
                lines += found.filter(pl.col("_delivery") == delivery.key)[LINE].to_list()
            files.append(self._without(file, found["row"]) if found.height else file)
        left = tuple(filter(None, files))
        if left != delivery.files:
            delivery = replace(delivery, files=left)
        if not (lines or is_suspect):
            return delivery
        lines = sorted(set(lines))
        self.lines[delivery.key].update(lines)
        if (key := (delivery.raw_path, delivery.code, hash_of(lines))) not in self._raw:
            self._raw[key] = self._copy(delivery, lines)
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

    def _without(self, file: DataFile, gone: pl.Series) -> DataFile | None:
        """Return what is left of a range once some rows of its file are gone, if anything is."""
        if file.path not in self._files:
            rows = scan(self._store, [whole_file(file)]).collect()
            kept = rows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(gone.implode()))
            folder = "/".join(file.path.split("/")[:2])  # its source's, under the name that it had
            self._files[file.path] = (
                write_rows(self._store, folder, kept, bounds=False) if kept.height else None
            )
        start, end = (place - gone.search_sorted(place) for place in (file.start, file.end))
        if (new := self._files[file.path]) is None or start == end:
            return None
        if end - start == new.rows:
            return new
        statistics = "" if start else new.statistics
        return replace(
            new, start=start, rows=end - start, pack_rows=new.rows, statistics=statistics
        )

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
