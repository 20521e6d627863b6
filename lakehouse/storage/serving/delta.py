"""Bringing a table's Delta log up to a release. Any process may do it, any number of times."""

import json
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import polars as pl
import tenacity
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from lakehouse.errors import StorageError, one_line
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.data.types import delta_struct
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import DataFile
from lakehouse.tables.partitioning import PartitionKey

logger = logging.getLogger(__name__)

_APP = "lakehouse"
_CONFIGURATION = {"delta.enableExpiredLogCleanup": "false"}


def update_delta_log(release: Release, table: str) -> None:
    """Commit to a table's Delta log whatever it lacks of a release."""
    try:
        with release.store.delta_folder(table_folder(table)) as url:
            _commit_difference(url, table, release.table(table), release.store.options or None)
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


# Delta's own retries would repeat a commit blindly. Ours work out the difference again.
@tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient),
    stop=tenacity.stop_after_attempt(12) | tenacity.stop_after_delay(90),
    wait=tenacity.wait_random_exponential(0.01, max=0.5),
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

    transactions = [Transaction(_APP, header.release)]
    properties = CommitProperties(max_commit_retries=0, app_transactions=transactions)

    delta = None
    with suppress(TableNotFoundError):
        delta = DeltaTable(folder, storage_options=options)
    if delta and (delta.transaction_version(_APP) or 0) >= header.release:
        return
    logger.debug("%s: bringing its Delta log up to release %d", table, header.release)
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


def _paths(delta: DeltaTable) -> set[str]:
    return set(map(unquote, pl.DataFrame(delta.get_add_actions(flatten=True))["path"]))


def _add_action(path: str, key: PartitionKey, file: DataFile, column: str | None) -> AddAction:
    return AddAction(
        path=path,
        size=file.size,
        partition_values={column: str(key)} if column else {},
        modification_time=_now_ms(),
        data_change=True,
        stats=json.dumps({"numRecords": file.rows}),
    )


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
