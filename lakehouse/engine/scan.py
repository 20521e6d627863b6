"""Scan: taking new deliveries, from the landing folder or a database, and keeping their bytes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from lakehouse.engine.batching import in_parallel
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import latest_revisions
from lakehouse.engine.retries import patiently
from lakehouse.errors import ServiceError, UsageError
from lakehouse.hashing import hash_of
from lakehouse.settings import Settings
from lakehouse.sources.arrival import arrival_time
from lakehouse.sources.landing import LandedFile, is_there, list_files
from lakehouse.storage.records import RAW, Cursor, Delivery
from lakehouse.storage.store import sha256_of
from lakehouse.tables.source import Database, Source


def landed_files(
    source: Source, settings: Settings, settle: timedelta = timedelta()
) -> list[LandedFile]:
    """A source's files that have settled."""
    listed = [] if source.database else list_files(settings.landing_path, source.path)
    files = (file for file in listed if file.has_settled(settle))
    return [file for file in files if fnmatchcase(file.name.lower(), source.files.lower())]


def _unknown(files: Iterable[LandedFile], latest: Mapping[str, Delivery]) -> list[LandedFile]:
    """Those that are new to the lake, or have been touched since."""
    return [f for f in files if f.name not in latest or latest[f.name].stamp != f.stamp]


def new_files(files: Iterable[LandedFile], deliveries: Iterable[Delivery]) -> Iterator[LandedFile]:
    """Those whose bytes a build would take."""
    latest = latest_revisions(deliveries)
    for file in _unknown(files, latest):
        known = latest.get(file.name)
        if (
            not known
            or known.size != file.size
            or file.copy_to(Path(os.devnull)) not in (None, known.sha256)
        ):
            yield file


def scan(context: Context, source: Source, settle: timedelta) -> None:
    deliveries = context.draft.table(source.name).deliveries
    if source.database:
        taken = _pull(context, source.name, source.database)
    else:
        _check_folder(context, source)
        latest = latest_revisions(deliveries.values())
        landed = landed_files(source, context.workspace.settings)
        unknown = context.landed[source.name] = _unknown(landed, latest)
        files = (file for file in unknown if file.has_settled(settle))
        taken = list(filter(None, in_parallel(partial(_take, context, source, latest), files)))
    if any(delivery.key not in deliveries for delivery in taken):  # a stamp alone is no news
        context.draft.update(source.name, deliveries={**deliveries, **{d.key: d for d in taken}})


def _check_folder(context: Context, source: Source) -> None:
    """A folder that was never there is a mistake. One that has gone costs bronze nothing."""
    settings, recorded = context.workspace.settings, context.draft.base.manifest.identity
    if is_there(settings.landing_path, source.path) or source.optional:
        return
    problem = f"{source.name} has no landing folder at {settings.landing_path}/{source.path}"
    is_another = settings.landing and recorded and recorded.landing != str(settings.landing_path)
    if is_another or not context.draft.table(source.name).deliveries:
        raise UsageError(
            f"{problem}. Create it, set LAKEHOUSE_LANDING or LAKEHOUSE_PROJECT, "
            "or try `lakehouse demo`."
        )
    context.notes.append(f"{problem}, so nothing new can arrive.")


def _take(
    context: Context, source: Source, latest: Mapping[str, Delivery], file: LandedFile
) -> Delivery | None:
    earlier, now = latest.get(file.name), context.calendar.now
    stamp = "" if file.is_brand_new else file.stamp
    with context.store.temporary() as copy:
        try:
            sha256 = file.copy_to(copy)
        except PermissionError as error:
            if not str(error.filename).endswith(file.name):
                raise
            context.outages.append(
                f"{source.name}: there is no permission to read {error.filename}."
            )
            return None
        if sha256 is None:
            context.notes.append(f"{source.name}: {file.name} is still being written. It can wait.")
            return None
        if earlier and earlier.sha256 == sha256:
            return replace(earlier, stamp=stamp)
        named_time = arrival_time(file.name, source.arrival, context.calendar.zone)
        delivery = Delivery(
            name=file.name,
            revision=earlier.revision + 1 if earlier else 1,
            sha256=sha256,
            size=file.size,
            arrived_at=earlier.arrived_at if earlier else named_time or file.modified_at,
            seen_at=now,
            raw_path=_new_raw_path(),
            stamp=stamp,
            release=context.draft.number,
        )
        context.store.adopt(copy, delivery.raw_path)
    return delivery


def _pull(context: Context, name: str, database: Database) -> list[Delivery]:
    """The cursor is part of the delivery, so only the release that holds its rows advances it."""
    from lakehouse.sources.database import pull

    deliveries, now = context.draft.table(name).deliveries.values(), context.calendar.now
    origin = hash_of(database.table, database.cursor)
    pulls = sorted(deliveries, key=lambda delivery: delivery.name)
    cursors = [
        d.cursor for d in pulls if d.cursor and d.cursor.origin == origin and not d.withdrawn
    ]
    last = cursors[-1] if cursors else Cursor(origin, None, "0")
    with context.store.temporary() as file:
        try:
            pulled = patiently(lambda: pull(name, database, last.value, file, now), ServiceError)
        except ServiceError as error:  # the other sources need not wait for it
            context.outages.append(str(error))
            return []
        if pulled.rows in (last.overlap, "0"):
            return []
        delivery = Delivery(
            name=f"pull-{len(pulls) + 1:08d}.jsonl.gz",
            revision=1,
            sha256=sha256_of(file),
            size=file.stat().st_size,
            arrived_at=max([now, *(delivery.arrived_at for delivery in pulls)]),
            seen_at=now,
            raw_path=_new_raw_path(),
            cursor=Cursor(origin, pulled.cursor, pulled.overlap),
            release=context.draft.number,
        )
        context.store.adopt(file, delivery.raw_path)
    return [delivery]


def _new_raw_path() -> str:
    name = uuid4().hex
    return f"{RAW}/{name[:2]}/{name}"
