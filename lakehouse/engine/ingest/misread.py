"""Finding the deliveries that the first release read as other values than they have.

Those that it read rightly keep their records, so that nothing made of them is stale. The lake
remembers which were checked outside its releases, since that changes no table.
"""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import polars as pl

from lakehouse.engine.ingest.stored import bronze_text, dialect_of
from lakehouse.engine.runtime.context import Context
from lakehouse.hashing import hash_of
from lakehouse.sources.chunk import LINE, PROBLEM, text_of
from lakehouse.sources.parsing import times
from lakehouse.sources.parsing.values import Converter
from lakehouse.storage.records import Delivery
from lakehouse.tables.source import Source

_CHECKED = "_reread"


class SoundDeliveries:
    """Which of a source's deliveries the first release is known to have read rightly."""

    def __init__(self, context: Context, source: str) -> None:
        self._store, self._path = context.store, f"{_CHECKED}/{source}.json"

    @cached_property
    def _known(self) -> set[str]:
        try:
            return msgspec.json.decode(self._store.read(self._path), type=set[str])
        except (FileNotFoundError, ValueError):  # then they are checked again
            return set()

    def is_in_doubt(self, delivery: Delivery) -> bool:
        return (
            bool(delivery.code)
            and delivery.dialect is None
            and _identity(delivery) not in self._known
        )

    def add(self, deliveries: list[Delivery]) -> None:
        if deliveries:
            known = self._known.union(map(_identity, deliveries))
            self._store.write(self._path, msgspec.json.encode(sorted(known)))


def _identity(delivery: Delivery) -> str:
    return hash_of(delivery.key, delivery.sha256, delivery.code)[:16]


def was_misread(context: Context, source: Source, old: Delivery, new: Delivery) -> bool:
    """Return whether a delivery gives other values now than its earlier reading gave."""
    if old.error or new.error:
        return bool(old.error) != bool(new.error)
    declared = [source.columns.keys() & set(each.columns) for each in (old, new)]
    if (
        old.rows != new.rows
        or declared[0] != declared[1]
        or (new.dialect and new.dialect.currencies)
    ):
        return True
    before, after = (sum(_hashes(context, source, each)) for each in (old, new))
    return before != after or any(
        _has_misparsed_times(rows, source) for rows in bronze_text(context, source, [old])
    )


def _hashes(context: Context, source: Source, delivery: Delivery) -> Iterator[int]:
    dialects = {delivery.key: dialect_of(context, source, delivery)}
    converter = Converter(source, context.calendar.zone, dialects)
    for rows in map(converter.typed, bronze_text(context, source, [delivery])):
        values = {str(n): rows[name] for n, name in enumerate([LINE, *source.columns])}
        hashes = pl.DataFrame(values | {PROBLEM: rows[PROBLEM].is_null()}).hash_rows()
        yield int(hashes.cast(pl.Int128).sum())


def _has_misparsed_times(rows: pl.DataFrame, source: Source) -> bool:
    """Return whether a zone was dropped, or digits were taken for an epoch time too soon."""
    for name in (n for n, kind in source.types.items() if kind in (pl.Date, pl.Datetime)):
        text = text_of(rows, name).drop_nulls().str.strip_chars().unique()
        form = source.described[name].format
        if form:
            is_wrong = len(text) and times.states_zone(form)
        else:
            is_wrong = text.str.contains(times.COMPACT_HOUR).any() or times.could_be_written(text)
        if is_wrong:
            return True
    return False
