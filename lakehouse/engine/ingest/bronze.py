"""Each delivery's rows as text, read from the bytes that the lake keeps."""

from collections.abc import Container, Iterable, Set

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.compile.tables import BRONZE_COLUMNS, CompiledSource
from lakehouse.engine.ingest.misread import SoundDeliveries, was_misread
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.executor import run_in_batches
from lakehouse.errors import StorageError
from lakehouse.sources.chunk import LOG_COLUMNS
from lakehouse.sources.deliveries import FEW, in_order
from lakehouse.storage.data.parquet import are_intact
from lakehouse.storage.data.types import to_delta
from lakehouse.storage.records import Delivery
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.source import Source

_BATCH_BYTES = 4 << 20
_PER_FILE = 25_000  # opening a file costs as much as reading that many bytes


def read_deliveries(context: Context, source: CompiledSource, reread: Set[PartitionKey]) -> None:
    """Read the deliveries that are new or were misread, or whose settings or day have changed."""
    state, days = context.state(source.name), context.calendar.partitioning(source.grain)
    deliveries = dict(state.deliveries)
    deliveries |= {d.key: replace(d, was_misread=True) for d in _misread(context, source)}
    kept = [delivery for delivery in deliveries.values() if not delivery.expired]
    filed = [replace(d, day=days.nearest(d.arrived_at), code=source.code_hash) for d in kept]
    outdated = {d.key: d for d in filed if d != state.deliveries[d.key] or d.day in reread}
    shared = {file for delivery in outdated.values() for file in delivery.files}
    unread = [d for d in filed if d.key in outdated or not shared.isdisjoint(d.files)]
    todo = [d for d in unread if not _is_lost(context, source, deliveries[d.key])]
    deliveries |= {d.key: replace(d, files=(), rows=0) for d in unread}
    reused = {d.key: found for d in todo if (found := _as_read_before(context, source, d))}
    todo = [delivery for delivery in todo if delivery.key not in reused]
    deliveries |= reused | {d.key: d for d in _read_all(context, source, todo)}

    fresh = in_order(deliveries[delivery.key] for delivery in unread)
    context.transaction.notes += _drift(source.declared, fresh, state.header.columns)
    delivered = {name for d in deliveries.values() for name in d.columns} - BRONZE_COLUMNS.keys()
    in_turn = (*state.header.columns, *(name for d in fresh for name in d.columns))
    names = [*source.declared.types, *(name for name in in_turn if name in delivered)]
    own = {**(LOG_COLUMNS if source.declared.log else {}), **BRONZE_COLUMNS}
    columns = to_delta({**dict.fromkeys(names, pl.String()), **own})
    context.transaction.update(source.name, deliveries=deliveries)
    context.transaction.set_header(source.name, replace(source.header, columns=columns))


def _as_read_before(context: Context, source: CompiledSource, new: Delivery) -> Delivery | None:
    """Return a delivery with the rows that an environment read of it, if it did so the same way."""
    if not context.reusable.has_work_on(source.name):
        return None
    old = context.reusable.table(source.name).deliveries.get(new.key)
    if old is None or _reading(old) != _reading(new):
        return None
    if (files := context.reusable.take(old.files)) is None:
        return None
    own = ("seen_at", "raw_path", "etag", "cursor", "withdrawn", "release", "position", "redaction")
    return replace(old, files=files, **{name: getattr(new, name) for name in own})


def _reading(delivery: Delivery) -> tuple[object, ...]:
    """Return all that decides a delivery's rows in bronze."""
    return delivery.content, delivery.reading, delivery.arrived_at, delivery.day, delivery.expired


def _read_all(context: Context, source: CompiledSource, todo: list[Delivery]) -> list[Delivery]:
    if not todo:
        return []
    from lakehouse.engine.ingest.parse import parse_batch  # slow to import

    found = run_in_batches(
        context,
        source.name,
        parse_batch,
        {(d.key, d.content, d.arrived_at, d.day): d for d in todo},
        size=lambda delivery: delivery.size + _PER_FILE,
        limit=_BATCH_BYTES,
        label=": deliveries",
    )
    return [replace(delivery, **read) for delivery, read in zip(todo, found, strict=True)]


def _misread(context: Context, source: CompiledSource) -> list[Delivery]:
    """Return the deliveries that the first release misread, and leave a note on each."""
    sound, store = SoundDeliveries(context, source.name), context.store
    known = context.state(source.name).deliveries.values()
    old = [
        d for d in known if d.code == source.code_hash and not d.expired and sound.is_in_doubt(d)
    ]
    old = [
        d
        for d in old
        if store.is_intact(d.raw_path, d.stored.sha256) and are_intact(store, d.files)
    ]
    pairs = zip(old, _read_all(context, source, old), strict=True)
    wrong = {was.key: was for was, now in pairs if was_misread(context, source.declared, was, now)}
    sound.add([delivery for delivery in old if delivery.key not in wrong])
    context.transaction.notes += [
        f"{source.name}: {d.name} was misread by an earlier version, and is read again."
        for d in in_order(wrong.values())
    ]
    return list(wrong.values())


def undeclared_columns(declared: Container[str], deliveries: Iterable[Delivery]) -> dict[str, str]:
    """Return the columns that are not declared, each with the first delivery to have it."""
    found: dict[str, str] = {}
    for delivery in deliveries:
        for name in delivery.columns:
            if name not in declared and not name.startswith("_"):
                found.setdefault(name, delivery.name)
    return found


def _drift(source: Source, fresh: list[Delivery], known: Iterable[str]) -> list[str]:
    """Return notes on the columns that have come or gone."""
    by_delivery: dict[str, list[str]] = {}
    for column, name in undeclared_columns(source.columns, fresh).items():
        if column not in known:
            by_delivery.setdefault(name, []).append(column)
    notes = [
        f"{name} has a new column, which bronze keeps and no table reads: {', '.join(columns[:20])}"
        for name, columns in by_delivery.items()
    ]
    for delivery in fresh:
        notes += [f"{delivery.name}: {note}" for note in delivery.notes]
        if source.log:  # a message may leave out what is null, and a few say little
            expected = list(source.columns) if delivery.rows >= FEW else []
        else:
            expected = [name for name, column in source.described.items() if column.optional]
        absent = [name for name in expected if name not in delivery.columns]
        if delivery.rows and absent:
            notes.append(f"{delivery.name} has no column {', '.join(absent)}, so that is empty")
    return [f"{source.name}: {note}." for note in notes]


def _is_lost(context: Context, source: CompiledSource, delivery: Delivery) -> bool:
    """Return True if a withdrawn delivery's bytes are gone. Raises StorageError for any other's."""
    if not delivery.code or context.store.is_intact(delivery.raw_path, delivery.stored.sha256):
        return False
    if not delivery.withdrawn:
        fix = "Run `lakehouse repair` or withdraw it."
        problem = f"The lake's copy of {delivery.name} is damaged. {fix}"
        raise StorageError(problem, table=source.name, value=delivery.name)
    return True
