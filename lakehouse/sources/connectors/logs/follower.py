"""Turning one table's copy and its changes into deliveries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.errors import OutageError
from lakehouse.sources.chunk import COPY, DELETE, FIELD, KEY, OP, ORDER, TIME, TRUNCATE, UPDATE
from lakehouse.sources.connectors.base import State
from lakehouse.sources.connectors.logs.server import UNCHANGED, Change, Definition
from lakehouse.sources.connectors.logs.writer import MOST_BYTES, TIMES, LogWriter
from lakehouse.sources.deliveries import in_order
from lakehouse.sources.formats.rows import STRING
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Delivery

_APART = "\x1f"  # the columns of a key
_BATCH_ROWS = 20_000


@dataclass(slots=True)
class _Row:
    op: str
    key: str | None
    time: int
    columns: tuple[str, ...] = ()
    values: Sequence[Any] = ()
    was: str | None = None  # the key that it had, if some of its values must be found under that


@dataclass
class Follower:
    """Takes one source's changes in order."""

    source: str
    definition: Definition
    state: State
    store: ObjectStore
    writer: LogWriter
    at: int | None  # the place in the log that it has all changes before
    time: int = 0  # of the last transaction. Each has a later one, so that none hides another
    _transaction: int | None = None
    _waiting: list[_Row] = field(default_factory=list)
    _size: int = 0

    def add(self, change: Change) -> None:
        """Take a change. One that gives a row another key is a delete and an update."""
        if change.transaction != self._transaction:
            self._transaction, self.time = change.transaction, max(change.time, self.time + 1)
        columns, old, new = change.columns, change.old, change.new
        was = self._key(columns, old) if old else None
        if new and UNCHANGED in new and old:  # of a key, only its own columns are sent
            has = columns if change.is_old_whole else self.definition.key
            parts = zip(columns, old, new, strict=True)
            new = [a if b is UNCHANGED and name in has else b for name, a, b in parts]
        key = self._key(columns, new) if new else None
        if old and (change.op == DELETE or was != key):
            # Only its key is kept, or erasing the row's owner would take the delete away too.
            key_alone = [
                v if n in self.definition.key else None for n, v in zip(columns, old, strict=True)
            ]
            self._waiting.append(_Row(DELETE, was or "", self.time, columns, key_alone))
        if change.op != DELETE:
            self._waiting.append(row := _Row(change.op, key, self.time, columns, new or ()))
            if change.op == UPDATE and UNCHANGED in row.values:
                row.was = key if was is None else was
        self._size += sum(len(v) for v in new or old or () if type(v) is str)
        if len(self._waiting) >= _BATCH_ROWS or self._size >= MOST_BYTES // 2:
            self.flush()

    def copy(self, parts: Iterable[pa.Table], now: int) -> None:
        """Take all of the table's rows, in place of any that came before."""
        self.flush()
        self.time, columns = max(now, self.time + 1), self.definition.columns
        is_first = not (self.state or self.writer.rows)
        emptied = [] if is_first else [_Row(TRUNCATE, None, self.time)]
        self.writer.add(_table(emptied, columns), self.time)
        for rows in parts:
            of_key = rows.select(self.definition.key).columns
            key = pc.binary_join_element_wise(*of_key, pa.scalar(_APART, STRING))
            own = {
                OP: pa.scalar(COPY, STRING),
                TIME: pa.scalar(self.time, TIMES),
                ORDER: pa.scalar(self.time, pa.int64()),
            }
            found = {name: pa.repeat(value, rows.num_rows) for name, value in own.items()}
            found |= {KEY: key, **{FIELD + name: rows[name] for name in columns}}
            self.writer.add(pa.table(found))

    def flush(self) -> None:
        """Pass on what it has taken."""
        rows, self._waiting, self._size = self._waiting, [], 0
        if any(row.was is not None for row in rows):
            self._fill_in(rows)
        for columns, own in groupby(rows, attrgetter("columns")):
            self.writer.add(_table(list(own), columns), rows[0].time)

    def _key(self, columns: tuple[str, ...], values: Sequence[Any]) -> str:
        """Return a row's key. It may have had another, if the table is about to be copied again."""
        key = self.definition.key
        return _APART.join(values[columns.index(n)] or "" if n in columns else "" for n in key)

    def _fill_in(self, rows: list[_Row]) -> None:
        """Give each value that an update did not send again the one that its row had before."""
        seen, wanted = set[str | None](), set[str]()
        for row in rows:
            wanted |= {row.was} if row.was is not None and row.was not in seen else set()
            seen |= set() if row.op == DELETE else {row.key}
        latest = self._earlier(wanted) if wanted else {}
        for row in (row for row in rows if row.op not in (DELETE, TRUNCATE)):
            values = dict(zip(row.columns, row.values, strict=False))
            if row.was is not None:
                values |= {n: latest[row.was].get(n) for n in values if values[n] is UNCHANGED}
                row.values = list(values.values())
            latest[row.key or ""] = values

    def _earlier(self, keys: set[str]) -> dict[str, dict[str, Any]]:
        """Return the last values that the lake, or this poll, has had under some keys."""
        self.writer.flush()
        found: dict[str, dict[str, Any]] = {}
        kept: list[Delivery] = [d for d in in_order(self.state) if d.position] + self.writer.written
        for delivery in reversed(kept):
            if len(found) == len(keys) or delivery.expired:
                break
            is_wanted = pl.col(KEY).is_in(list(keys - found.keys())) & (pl.col(OP) != DELETE)
            with self.store.local_copy(delivery.raw_path) as path:
                rows = pl.scan_parquet(path, glob=False).filter(is_wanted).collect()
            for row in rows.iter_rows(named=True):
                found[row[KEY]] = {n[1:]: value for n, value in row.items() if n.startswith(FIELD)}
        if any(d.erased for d in kept) and not any(d.expired for d in kept):
            return {key: {} for key in keys} | found  # the rest are rows of erased people
        if len(found) < len(keys):
            raise OutageError(
                self.source,
                "an update left out a large value that the lake no longer has. Give the table "
                "REPLICA IDENTITY FULL, run `lakehouse slot --drop`, and then `lakehouse resync`.",
            )
        return found


def _table(rows: Sequence[_Row], columns: tuple[str, ...]) -> pa.Table:
    times = pa.array([row.time for row in rows], pa.int64())
    blank = [None] * len(columns)
    values = list(zip(*(row.values or blank for row in rows), strict=True)) or [()] * len(columns)
    return pa.table(
        {
            OP: pa.array([row.op for row in rows], STRING),
            TIME: times.cast(TIMES),
            ORDER: times,
            KEY: pa.array([row.key for row in rows], STRING),
            **{FIELD + n: pa.array(own, STRING) for n, own in zip(columns, values, strict=True)},
        }
    )
