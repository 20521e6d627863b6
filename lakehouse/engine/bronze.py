"""Each delivery's rows as text, read from the bytes that the lake keeps."""

from collections.abc import Hashable, Iterable
from datetime import date

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.batching import batches
from lakehouse.engine.compiled import DELIVERY_COLUMNS, CompiledSource
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import in_order
from lakehouse.errors import StorageError, one_line
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.limits import Unreadable
from lakehouse.sources.naming import PROBLEM, Names
from lakehouse.sources.text import storable
from lakehouse.storage.parquet import partition_folder, write_rows
from lakehouse.storage.records import Delivery, TableHeader, Usage
from lakehouse.storage.types import to_delta
from lakehouse.tables.source import Source
from lakehouse.tables.types import Columns

ARRIVAL_DAY = "_arrival_day"
BRONZE_COLUMNS: Columns = {**DELIVERY_COLUMNS, PROBLEM: pl.String(), ARRIVAL_DAY: pl.Date()}
_HEADER = TableHeader(to_delta(BRONZE_COLUMNS), "day", ARRIVAL_DAY)
_BATCH_BYTES = 4 << 20
_PER_FILE = 100_000  # opening a file costs as much as reading that many bytes


def read_deliveries(context: Context, source: CompiledSource) -> None:
    """Read those that are new, or were read with other settings or filed under another day."""
    state, days = context.draft.table(source.name), context.calendar.grid("day")
    deliveries, forced = dict(state.deliveries), context.reread.get(source.name, ())
    kept = [delivery for delivery in deliveries.values() if not delivery.expired]
    filed = [replace(d, day=days.nearest(d.arrived_at), code=source.code) for d in kept]
    outdated = {d.key: d for d in filed if d != deliveries[d.key] or d.day in forced}
    shared = {file for delivery in outdated.values() for file in delivery.files}
    unread = [d for d in filed if d.key in outdated or not shared.isdisjoint(d.files)]

    for delivery in unread:
        if _identity(source, delivery) not in context.done and _is_lost(
            context, state.deliveries[delivery.key]
        ):
            context.done[_identity(source, delivery)] = {"files": (), "rows": 0}
    todo, done = [d for d in unread if _identity(source, d) not in context.done], 0
    groups = list(batches(todo, lambda delivery: delivery.size + _PER_FILE, _BATCH_BYTES))
    for group, found in zip(groups, context.each(_read, source.name, groups), strict=True):
        context.done.update(zip((_identity(source, d) for d in group), found, strict=True))
        done += len(group)
        context.progress(f"{source.name}: deliveries", done, len(todo))
    deliveries |= {d.key: replace(d, **context.done[_identity(source, d)]) for d in unread}
    fresh = in_order(deliveries[delivery.key] for delivery in unread)
    context.notes += _drift(source.declared, fresh, state.header.columns)

    delivered = {name for delivery in deliveries.values() for name in delivery.columns}
    in_turn = (*state.header.columns, *(name for d in fresh for name in d.columns))
    text = dict.fromkeys(
        [
            *source.declared.types,
            *(n for n in in_turn if n in delivered and n not in BRONZE_COLUMNS),
        ],
        pl.String(),
    )
    columns = to_delta({**text, **BRONZE_COLUMNS})
    context.draft.update(source.name, deliveries=deliveries)
    context.draft.describe(source.name, replace(_HEADER, columns=columns))


def undeclared_columns(source: Source, deliveries: Iterable[Delivery]) -> dict[str, str]:
    """Each with the first of these deliveries that has it."""
    found: dict[str, str] = {}
    for delivery in deliveries:
        for name in delivery.columns:
            if name not in source.columns and not name.startswith("_"):
                found.setdefault(name, delivery.name)
    return found


def _drift(source: Source, fresh: list[Delivery], known: Iterable[str]) -> list[str]:
    by_delivery: dict[str, list[str]] = {}
    for column, name in undeclared_columns(source, fresh).items():
        if column not in known:
            by_delivery.setdefault(name, []).append(column)
    notes = [
        f"{name} has a new column, which bronze keeps and no table reads: {', '.join(columns[:20])}"
        for name, columns in by_delivery.items()
    ]
    for delivery in fresh:
        notes += [f"{delivery.name}: {note}" for note in delivery.notes]
        optional = (name for name, column in source.described.items() if column.optional)
        if delivery.rows and (
            absent := [name for name in optional if name not in delivery.columns]
        ):
            notes.append(f"{delivery.name} has no column {', '.join(absent)}, so that is empty")
    return [f"{source.name}: {note}." for note in notes]


def _identity(source: CompiledSource, d: Delivery) -> Hashable:
    return "bronze", source.name, d.key, d.sha256, d.arrived_at, d.day


def _is_lost(context: Context, delivery: Delivery) -> bool:
    """Only a withdrawn delivery may be."""
    if not delivery.code or context.store.holds(delivery.raw_path, delivery.sha256):
        return False
    if not delivery.withdrawn:
        raise StorageError(
            f"The lake's copy of {delivery.name} is damaged. Run `lakehouse repair` or withdraw it."
        )
    return True


def _read(context: Context, name: str, deliveries: list[Delivery]) -> list[dict[str, object]]:
    source = context.workspace.tables[name]
    assert isinstance(source, CompiledSource)
    names = Names(source.declared, context.draft.table(name).header.columns)
    return [_parse(context, source, names, delivery) for delivery in deliveries]


def _parse(
    context: Context, source: CompiledSource, names: Names, delivery: Delivery
) -> dict[str, object]:
    from lakehouse.sources.reader import folder_values, read_delivery  # Arrow is slow to import

    folder, reading = partition_folder(source.name, _HEADER, delivery.day), Reading(names)
    provenance = pl.DataFrame(
        {
            "_delivery": [delivery.key],
            "_arrived_at": [delivery.arrived_at],
            ARRIVAL_DAY: [date.fromisoformat(delivery.day)],
        }
    )
    context.store.traffic.count(Usage(bytes_read=delivery.size))
    files = []
    columns: dict[str, None] = {}
    try:
        with context.store.local(delivery.raw_path) as path:
            for rows in read_delivery(path, delivery.name, reading):
                columns |= dict.fromkeys(n for n in rows.columns if n not in BRONZE_COLUMNS)
                constants = [column.new_from_index(0, rows.height) for column in provenance]
                files.append(
                    write_rows(context.store, folder, rows.hstack(constants), bounds=False)
                )
    except (OSError, MemoryError, StorageError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # no file may stop the others
        reason = (
            str(error)
            if isinstance(error, Unreadable)
            else f"{type(error).__name__}: {one_line(error)}"
        )
        return {"files": (), "rows": 0, "columns": (), "notes": (), "error": storable(reason)}
    return {
        "files": tuple(files),
        "rows": sum(file.rows for file in files),
        "columns": tuple(columns),
        "notes": tuple(dict.fromkeys(reading.notes)),
        "point": reading.point,
        "folder_values": tuple(sorted(folder_values(delivery.name, names).items())),
        "error": "",
    }
