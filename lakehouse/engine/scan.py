"""Scan: taking new deliveries from the landing folder into bronze."""

from collections.abc import Iterable, Mapping
from datetime import date
from functools import partial
from pathlib import Path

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
from lakehouse.tables.types import INSTANT, Columns

ARRIVAL_DAY = "_arrival_day"
BRONZE_COLUMNS: Columns = {**DELIVERY_COLUMNS, PROBLEM: pl.String(), ARRIVAL_DAY: pl.Date()}
_HEADER = TableHeader(to_delta(BRONZE_COLUMNS), "day", ARRIVAL_DAY)


def landed_files(source: Source, settings: Settings, *, must_exist: bool) -> list[LandedFile]:
    folder: Path = settings.landing_path / source.path
    if folder.is_dir():
        return list_files(folder)
    if must_exist and not source.optional:
        raise UsageError(
            f"{source.name} has no landing folder at {folder}. Create it, set LAKEHOUSE_LANDING, "
            "or try `lakehouse demo`."
        )
    return []


def scan(context: Context, source: CompiledSource) -> None:
    """Store each new delivery's bytes, and bring every delivery's rows in bronze up to date."""
    deliveries = dict(context.draft.table(source.name).deliveries)
    # Bronze has all that was ever taken, so only a source with nothing yet needs its folder.
    settings = context.workspace.settings
    must_exist = not deliveries or settings.landing is not None
    files = landed_files(source.declared, settings, must_exist=must_exist)
    latest = latest_revisions(deliveries.values())
    unknown = [f for f in files if f.name not in latest or latest[f.name].stamp != f.stamp]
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
        pl.lit(delivery.arrived_at, INSTANT).alias("_arrived_at"),
        pl.lit(date.fromisoformat(delivery.day)).alias(ARRIVAL_DAY),
    ]
    files, columns = [], []
    try:
        raw = context.store.path(delivery.raw_path)
        for rows in read_delivery(raw, delivery.name, source.declared):
            columns += [name for name in rows.columns if name not in [*columns, *BRONZE_COLUMNS]]
            files.append(write_rows(context.store, folder, rows.with_columns(provenance)))
    except Unreadable as error:
        return replace(delivery, files=(), columns=(), error=str(error))
    return replace(delivery, files=tuple(files), columns=tuple(columns), error="")
