"""Scan: taking new deliveries from the landing folder into bronze."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from functools import partial

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.compiled import DELIVERY_COLUMNS, CompiledSource
from lakehouse.engine.context import Context, in_parallel
from lakehouse.errors import UsageError
from lakehouse.settings import Settings
from lakehouse.sources.arrival import arrival_time, tie_breaker
from lakehouse.sources.landing import LandedFile, list_files
from lakehouse.sources.reader import PROBLEM, Unreadable, read_delivery
from lakehouse.storage.parquet import partition_folder, write_rows
from lakehouse.storage.records import Delivery, TableHeader
from lakehouse.storage.types import to_delta
from lakehouse.tables.source import Source
from lakehouse.tables.types import Columns

ARRIVAL_DAY = "_arrival_day"
BRONZE_COLUMNS: Columns = {**DELIVERY_COLUMNS, PROBLEM: pl.String(), ARRIVAL_DAY: pl.Date()}
_HEADER = TableHeader(to_delta(BRONZE_COLUMNS), "day", ARRIVAL_DAY)


def unknown_files(
    source: Source, settings: Settings, deliveries: Iterable[Delivery], settle: timedelta
) -> list[LandedFile]:
    """The files that have settled and are new to the lake, or have been touched since."""
    folder = settings.landing_path / source.path
    stamps = {name: delivery.stamp for name, delivery in latest_revisions(deliveries).items()}
    files = list_files(folder) if folder.is_dir() else []
    return [f for f in files if stamps.get(f.name) != f.stamp and f.has_settled(settle)]


def scan(context: Context, source: CompiledSource) -> None:
    """Store each new delivery's bytes, and bring every delivery's rows in bronze up to date."""
    deliveries = dict(context.draft.table(source.name).deliveries)
    settings = context.workspace.settings
    _check_folder(context, source.declared)
    latest = latest_revisions(deliveries.values())
    unknown = unknown_files(source.declared, settings, deliveries.values(), context.settle)
    taken = list(filter(None, in_parallel(partial(_take, context, source, latest), unknown)))
    if any(delivery.key not in deliveries for delivery in taken):  # a stamp alone is no news
        deliveries |= {delivery.key: delivery for delivery in taken}

    days, forced = context.calendar.grid("day"), context.forced.get(source.name, ())
    filed = (
        replace(d, day=days.nearest(d.arrived_at), code=source.code) for d in deliveries.values()
    )
    unread = [d for d in filed if d != deliveries[d.key] or d.day in forced]
    for done, delivery in enumerate(in_parallel(partial(_read, context, source), unread), start=1):
        deliveries[delivery.key] = delivery
        context.progress(f"{source.name}: deliveries", done, len(unread))

    delivered = [name for d in in_order(deliveries.values()) for name in d.columns]
    text = dict.fromkeys([*source.declared.types, *delivered], pl.String())
    header = context.draft.table(source.name).header
    columns = to_delta({**text, **BRONZE_COLUMNS})
    header = replace(_HEADER, columns=columns, pages=header.pages, release=header.release)
    context.draft.update(source.name, deliveries=deliveries, header=header)


def in_order(deliveries: Iterable[Delivery]) -> list[Delivery]:
    return sorted(deliveries, key=lambda d: (d.arrived_at, tie_breaker(d.name), d.revision))


def latest_revisions(deliveries: Iterable[Delivery]) -> dict[str, Delivery]:
    return {d.name: d for d in sorted(deliveries, key=lambda delivery: delivery.revision)}


def _check_folder(context: Context, source: Source) -> None:
    """A folder that was never there is a mistake. One that has gone costs bronze nothing."""
    settings, recorded = context.workspace.settings, context.draft.base.manifest.identity
    folder = settings.landing_path / source.path
    if folder.is_dir() or source.optional:
        return
    problem = f"{source.name} has no landing folder at {folder}"
    is_another = settings.landing and recorded and recorded.landing != str(settings.landing_path)
    if is_another or not context.draft.table(source.name).deliveries:
        raise UsageError(f"{problem}. Create it, set LAKEHOUSE_LANDING, or try `lakehouse demo`.")
    context.notes.append(f"{problem}, so nothing new can arrive.")


def _take(
    context: Context, source: CompiledSource, latest: Mapping[str, Delivery], file: LandedFile
) -> Delivery | None:
    """None for a file that is still being written. The next build takes it."""
    earlier, now = latest.get(file.name), context.calendar.now
    stamp = "" if file.is_brand_new else file.stamp
    with context.store.temporary() as copy:
        sha256 = file.copy_to(copy)
        if sha256 is None:
            return None
        if earlier and earlier.sha256 == sha256:
            return replace(earlier, stamp=stamp)
        named_time = arrival_time(file.name, source.declared.arrival, context.calendar.zone)
        delivery = Delivery(
            name=file.name,
            revision=earlier.revision + 1 if earlier else 1,
            sha256=sha256,
            size=file.status.st_size,
            arrived_at=earlier.arrived_at if earlier else named_time or file.modified_at,
            seen_at=now,
            stamp=stamp,
            release=context.draft.number,
        )
        context.store.adopt(copy, delivery.raw_path)
    return delivery


def _read(context: Context, source: CompiledSource, delivery: Delivery) -> Delivery:
    folder = partition_folder(source.name, _HEADER, delivery.day)
    provenance = [
        pl.lit(delivery.key).alias("_delivery"),
        pl.lit(delivery.arrived_at).alias("_arrived_at"),
        pl.lit(date.fromisoformat(delivery.day)).alias(ARRIVAL_DAY),
    ]
    files = []
    columns: list[str] = []
    try:
        raw = context.store.path(delivery.raw_path)
        for rows in read_delivery(raw, delivery.name, source.declared):
            columns += [name for name in rows.columns if name not in [*columns, *BRONZE_COLUMNS]]
            files.append(write_rows(context.store, folder, rows.with_columns(provenance)))
    except Unreadable as error:
        return replace(delivery, files=(), columns=(), error=str(error))
    return replace(delivery, files=tuple(files), columns=tuple(columns), error="")
