"""Bringing a table's Delta log up to a release. Any process may do it, any number of times."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote

import polars as pl
from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError, TableNotFoundError

from lakehouse.errors import StorageError, one_line
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.data.types import delta_struct
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import DataFile
from lakehouse.storage.serving import delta_actions as actions
from lakehouse.storage.serving.delta_actions import APP, CONFIGURATION, Action

logger = logging.getLogger(__name__)

_CHECKPOINT_EVERY = 100  # commits


def update_delta_log(release: Release, table: str) -> None:
    """Commit to a table's Delta log whatever it lacks of a release."""
    try:
        with release.store.delta_folder(table_folder(table)) as url:
            state = release.table(table)
            _with_retries(partial(_commit_difference, release.store, url, table, state))
    except (DeltaError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        log = release.store.url(f"{table_folder(table)}/_delta_log")
        fix = f"Delete {log} and build" if isinstance(error, DeltaError) else "Build"
        raise StorageError(
            f"Release {release.number} is published, but the Delta log of {table} cannot follow "
            f"it: {one_line(error)[:400]}. {fix} again to rewrite it.",
            table=table,
        ) from error


def _is_transient(error: BaseException) -> bool:
    is_network_error = isinstance(error, OSError) and error.errno is None
    return is_network_error or isinstance(error, DeltaError)


def _with_retries(commit: Callable[[], None]) -> None:
    try:
        return commit()
    except Exception as error:
        if not _is_transient(error):
            raise
    import tenacity  # slow to import, and few commits need a second attempt

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(11) | tenacity.stop_after_delay(90),
        wait=tenacity.wait_random_exponential(0.01, max=0.5),
        reraise=True,
    )(commit)


def _commit_difference(store: ObjectStore, url: str, table: str, state: TableState) -> None:
    """Write the next commit. If a rival takes its number, work out the difference again."""
    folder, release = table_folder(table), state.header.release
    lost = None  # the version that a rival last took
    while True:
        delta = None
        with suppress(TableNotFoundError):
            delta = DeltaTable(url, storage_options=store.options or None)
        if delta:
            shown = delta.transaction_version(APP) or 0
            if shown > release or (shown == release and _is_in_this_format(delta)):
                return
            if not _is_in_this_format(delta):
                _correct_history(store, folder, delta.version())
        logger.debug("%s: bringing its Delta log up to release %d", table, release)
        version = delta.version() + 1 if delta else 0
        commit = actions.encode_commit(_difference(store, folder, state, delta))
        if store.write_if_absent(_commit_name(folder, version), commit):
            break
        if version == lost:
            raise DeltaError(f"its commit {version} cannot be read")
        lost = version
    if delta and (version + 1) % _CHECKPOINT_EVERY == 0:
        delta.update_incremental()
        delta.create_checkpoint()


def _difference(
    store: ObjectStore, folder: str, state: TableState, delta: DeltaTable | None
) -> Iterator[Action]:
    """Yield the actions that take a Delta table to a state, with at most one for each file."""
    header = state.header
    # A reader may match paths as they are spelt, so a file keeps the spelling that it has.
    uris = list(pl.DataFrame(delta.get_add_actions(flatten=True))["path"]) if delta else []
    present = {unquote(uri): uri for uri in uris}
    wanted = {_listed_path(folder, file): file for file in state.rows(store).files}
    is_redefined = not (
        delta
        and _is_in_this_format(delta)
        and not delta.metadata().partition_columns  # format 1 had a folder for each day
        and delta.schema() == Schema.from_json(json.dumps(delta_struct(header.columns)))
    )
    yield from actions.opening(header.release)
    yield from actions.protocol(header, delta.protocol().min_reader_version if delta else None)
    if is_redefined:
        yield actions.metadata(header, delta.metadata() if delta else None)
    yield from (actions.remove(uri) for path, uri in present.items() if path not in wanted)
    for path, file in wanted.items():
        # Statistics are read by the table's types, so new columns need them stated again.
        if (is_new := path not in present) or is_redefined:
            uri = present.get(path) or quote(path, safe="/=")
            yield actions.add(store, header, uri, file, is_new=is_new)


def _listed_path(folder: str, file: DataFile) -> str:
    """Return the path by which a Delta log names a file.

    Only damage leaves part of a pack published. That gets a path with no file, since a reader must
    fail rather than see rows twice.
    """
    path = file.path.removeprefix(f"{folder}/")
    return f"{path}.damaged" if file.pack_rows else path


def _is_in_this_format(delta: DeltaTable) -> bool:
    return CONFIGURATION.items() <= delta.metadata().configuration.items()


def _correct_history(store: ObjectStore, folder: str, last: int) -> None:
    """Rewrite each commit that adds and removes one file, as the first release wrote them."""
    for name in (_commit_name(folder, version) for version in range(1, last + 1)):
        with suppress(FileNotFoundError, ValueError):  # a checkpoint stands in for it
            written = [json.loads(line) for line in store.read(name).splitlines() if line]
            if (legal := actions.made_legal(written)) != written:
                store.write(name, actions.encode_commit(legal))


def _commit_name(folder: str, version: int) -> str:
    return f"{folder}/_delta_log/{version:020d}.json"
