"""Bringing a table's Delta log up to a release. Any process may do it, any number of times."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions
from tenacity import (
    retry,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)

from lakehouse.errors import StorageError, one_line
from lakehouse.settings import is_local
from lakehouse.storage.parquet import table_folder
from lakehouse.storage.records import DataFile
from lakehouse.storage.release import Release, TableState
from lakehouse.storage.store import sync_path
from lakehouse.storage.types import delta_struct

_APP = "lakehouse"
_CONFIGURATION = {"delta.enableExpiredLogCleanup": "false"}


def follow_release(release: Release, table: str) -> None:
    folder = release.store.url(table_folder(table))
    if is_local(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        _commit_difference(folder, table, release.table(table), release.store.options or None)
    except (DeltaError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        fix = f"Delete {folder}/_delta_log and build" if isinstance(error, DeltaError) else "Build"
        raise StorageError(
            f"Release {release.number} is published, but the Delta log of {table} cannot follow "
            f"it: {one_line(error)[:400]}. {fix} again to rewrite it."
        ) from error


def _is_of_s3(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno is None


# Delta's own retries would repeat a commit blindly. Ours work out the difference again.
@retry(
    retry=retry_if_exception_type(DeltaError) | retry_if_exception(_is_of_s3),
    stop=stop_after_attempt(12) | stop_after_delay(90),
    wait=wait_random_exponential(0.01, max=0.5),
    reraise=True,
)
def _commit_difference(
    folder: str, table: str, state: TableState, options: dict[str, str] | None
) -> None:
    header = state.header
    schema = Schema.from_json(json.dumps(delta_struct(header.columns)))
    partition_by = [header.folder_column] if header.folder_column else []
    inside = f"{table_folder(table)}/"
    wanted = {
        file.path.removeprefix(inside): (key, file)
        for key, version in state.published.items()
        for file in version.files
    }

    def added(paths: Iterable[str]) -> list[Any]:
        return [_add_action(path, *wanted[path], header.folder_column) for path in paths]

    properties = CommitProperties(
        max_commit_retries=0, app_transactions=[Transaction(_APP, header.release)]
    )

    delta = None
    with suppress(TableNotFoundError):
        delta = DeltaTable(folder, storage_options=options)
    if delta and (delta.transaction_version(_APP) or 0) >= header.release:
        return
    if delta is None or delta.metadata().partition_columns != partition_by:
        create_table_with_add_actions(
            folder,
            schema,
            added(wanted),
            mode="overwrite" if delta else "error",
            partition_by=partition_by,
            configuration=_CONFIGURATION,
            storage_options=options,
            commit_properties=properties,
        )
    elif delta.schema() != schema:
        delta.create_write_transaction(
            added(wanted), "overwrite", schema, partition_by, commit_properties=properties
        )
    elif (present := _paths(delta)) != wanted.keys():
        removed = (RemoveAction(path, True, _now_ms()) for path in present - wanted.keys())
        actions: list[Any] = [*added(sorted(wanted.keys() - present)), *removed]
        delta.create_write_transaction(
            actions, "append", schema, partition_by, commit_properties=properties
        )
    else:
        return
    if is_local(folder):
        log = Path(folder, "_delta_log")
        sync_path(log / f"{_last_version(log):020d}.json")
        sync_path(log)


def _last_version(log: Path) -> int:
    return max(int(path.stem) for path in log.glob("*.json") if path.stem.isdigit())


def _paths(delta: DeltaTable) -> set[str]:
    return set(map(unquote, pl.DataFrame(delta.get_add_actions(flatten=True))["path"]))


def _add_action(path: str, key: str, file: DataFile, column: str | None) -> AddAction:
    return AddAction(
        path=path,
        size=file.size,
        partition_values={column: key} if column else {},
        modification_time=_now_ms(),
        data_change=True,
        stats=json.dumps({"numRecords": file.rows}),
    )


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
