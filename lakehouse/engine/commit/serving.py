"""Bringing the Delta tables and the views up to the last release, whoever committed it."""

from contextlib import suppress
from functools import partial
from operator import call

from lakehouse.concurrency import in_parallel
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.views import refresh_views_file


def update_serving(workspace: Workspace) -> None:
    """Bring the Delta logs and the views file up to the latest release."""
    log = workspace.log
    if not log.is_production:  # an environment has neither
        return
    finished, release = log.finished_number(in_this_format=True), log.latest()
    if not release.number:
        return
    behind = [
        name
        for name, header in release.manifest.tables.items()
        if header.columns
        if header.release > finished or not log.store.has_folder(_delta_log(name))
    ]
    # With no log, a Delta reader gets an error. An emptied table would give it a wrong answer.
    for folder in filter(log.store.has_folder, map(_delta_log, release.manifest.dropped)):
        log.store.delete_folder(folder)
    views = partial(refresh_views_file, workspace.settings.views_path, log, release)
    deltas = [partial(_update_delta_log, release, name) for name in behind]
    list(in_parallel(call, [views, *deltas]))
    if finished < release.number:
        log.mark_finished(release.number)


def _delta_log(table: str) -> str:
    return f"{table_folder(table)}/_delta_log"


def _update_delta_log(release: Release, table: str) -> None:
    from lakehouse.storage.serving.delta import update_delta_log  # slow to import

    update_delta_log(release, table)


def recover(workspace: Workspace) -> None:
    """Discard what dead writers left half written, and serve what they committed. Needs a lease."""
    workspace.log.store.remove_abandoned_temporaries()
    update_serving(workspace)


def catch_up(workspace: Workspace) -> None:
    """Recover for a command that only reads, if a writer died and the lake can be written."""
    if workspace.log.finished_number() < workspace.current_release().number:
        with suppress(PermissionError), workspace.log.lease():
            recover(workspace)
