"""Bringing the Delta tables and the views up to the last release, whoever committed it."""

import shutil
from contextlib import suppress
from functools import partial
from operator import call

from lakehouse.engine.batching import in_parallel
from lakehouse.engine.workspace import Workspace
from lakehouse.storage.leases import leased, live_leases
from lakehouse.storage.parquet import table_folder
from lakehouse.storage.release import Release
from lakehouse.storage.store import TEMPORARY
from lakehouse.storage.views import refresh_views_file


def finish(workspace: Workspace) -> None:
    log = workspace.log
    finished, release = log.finished_number(), log.latest()
    if not release.number:
        return
    behind = [
        name
        for name, header in release.manifest.tables.items()
        if header.columns
        if header.release > finished or not log.store.has_folder(f"{table_folder(name)}/_delta_log")
    ]
    views = partial(refresh_views_file, workspace.settings.views_path, log, release)
    list(in_parallel(call, [views, *(partial(_follow, release, name) for name in behind)]))
    if finished < release.number:
        log.mark_finished(release.number)


def _follow(release: Release, table: str) -> None:
    from lakehouse.storage.delta import follow_release  # slow to import, and seldom needed

    follow_release(release, table)


def recover(workspace: Workspace) -> None:
    """Discard what writers that died left half written, and finish what they committed."""
    store = workspace.log.store
    if drafts := list((store.root / TEMPORARY).glob("*")):
        cut_off = min(lease.since for lease in live_leases(store))  # the caller holds one
        for path in drafts:
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < cut_off:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
    finish(workspace)


def catch_up(workspace: Workspace) -> None:
    """For a command that only reads: recover too, if a writer died and the lake can be written."""
    if workspace.log.finished_number() < workspace.current_release().number:
        with suppress(PermissionError), leased(workspace.log):
            recover(workspace)
