"""Publish: one entry in the release log, then the Delta tables and the views that follow it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_state
from importlib.metadata import version

from msgspec.structs import replace

from lakehouse.engine.context import Context
from lakehouse.settings import Settings
from lakehouse.storage.log import ReleaseLog
from lakehouse.storage.parquet import table_folder
from lakehouse.storage.records import FORMAT_VERSION, CheckResult, Manifest
from lakehouse.storage.release import write_pages
from lakehouse.storage.views import refresh_views_file

_LIBRARIES = ("lakehouse", "duckdb", "polars", "pandera", "pyarrow", "deltalake", "sqlglot")


def commit(
    context: Context,
    run_id: str,
    built: Mapping[str, tuple[str, ...]],
    held: Mapping[str, tuple[str, ...]],
    checks: Sequence[CheckResult],
) -> bool:
    """False if another writer published first, which leaves the lake as that writer made it."""
    draft, workspace = context.draft, context.workspace
    now = workspace.clock()
    tables = dict(draft.base.manifest.tables)
    for name in draft.changed:
        state = draft.table(name)
        partitions = {
            key: replace(part, published=replace(part.published, published_at=now))
            if part.published and part.published.published_at is None
            else part
            for key, part in state.partitions.items()
        }
        pages = write_pages(draft.store, replace_state(state, partitions=partitions))
        tables[name] = replace(state.header, pages=pages, release=draft.number)
    manifest = Manifest(
        FORMAT_VERSION,
        draft.number,
        published_at=now,
        identity=workspace.identity(draft.base),
        run_id=run_id,
        tables=tables,
        built=dict(built),
        held=dict(held),
        checks=tuple(checks),
        libraries={name: version(name) for name in _LIBRARIES},
    )
    return workspace.log.commit(manifest)


def finish(log: ReleaseLog, settings: Settings) -> None:
    """Roll the last release forward, whoever committed it and however far they got."""
    release, finished = log.latest(), log.finished_number()
    if not release.number:
        return
    behind = [
        name
        for name, header in release.manifest.tables.items()
        if header.columns
        if header.release > finished or not log.store.exists(f"{table_folder(name)}/_delta_log")
    ]
    for name in behind:
        from lakehouse.storage.delta import follow_release  # slow to import, and seldom needed

        follow_release(release, name)
    if finished < release.number:
        log.mark_finished(release.number)
    refresh_views_file(settings.views_path, log)
