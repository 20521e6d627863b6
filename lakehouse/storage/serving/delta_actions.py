"""The actions in a Delta commit, as the protocol spells them.

`deltalake` changes a schema only by removing every file and adding it again, and the protocol
forbids both on one path in one commit. So we write the commits, and it reads them.
"""

import json
import time
from collections.abc import Iterable, Iterator
from typing import Any
from uuid import uuid4

import polars as pl
from deltalake import Metadata

from lakehouse.storage.data.parquet import are_intact, scan
from lakehouse.storage.data.statistics import delta_statistics, measure, measured_columns
from lakehouse.storage.data.types import delta_struct
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.log import DELTA_FORMAT
from lakehouse.storage.records import DataFile, TableHeader

Action = dict[str, Any]

APP = "lakehouse"
_WALL_TIMES = "timestampNtz"
CONFIGURATION = {"delta.enableExpiredLogCleanup": "false", "lakehouse.logFormat": DELTA_FORMAT}


def opening(release: int) -> Iterator[Action]:
    """Yield the actions that say who made a commit, and for which release."""
    about = {"operation": "WRITE", "operationParameters": {}, "engineInfo": APP}
    yield {"commitInfo": {"timestamp": _now_ms(), **about}}
    yield {"txn": {"appId": APP, "version": release}}


def protocol(header: TableHeader, reader_version: int | None) -> Iterator[Action]:
    """Yield what a table needs of its readers, if that is new. Most need only the first version."""
    if '"timestamp_ntz"' in json.dumps(list(header.columns.values())) and reader_version != 3:
        features = {"readerFeatures": [_WALL_TIMES], "writerFeatures": [_WALL_TIMES]}
        yield {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    elif reader_version is None:
        yield {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}


def metadata(header: TableHeader, before: Metadata | None) -> Action:
    """Return the action that sets a table's columns. The table keeps its identity."""
    fields: Action = {
        "id": before.id if before else str(uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(delta_struct(header.columns)),
        "partitionColumns": [],
        "configuration": CONFIGURATION,
        "createdTime": before.created_time if before else _now_ms(),
    }
    return {"metaData": fields}


def add(
    store: ObjectStore, header: TableHeader, uri: str, file: DataFile, *, is_new: bool
) -> Action:
    """Return the action that adds a file, or describes again one that the table has."""
    measured = file.statistics or _measure(store, file)
    fields = {
        "path": uri,
        "partitionValues": {},
        "size": file.size,
        "modificationTime": _now_ms(),
        "dataChange": is_new,
        "stats": delta_statistics(measured, file.rows, header.columns),
    }
    return {"add": fields}


def _measure(store: ObjectStore, file: DataFile) -> str:
    """Read the statistics of a file that was written without them. A damaged one has none."""
    if not are_intact(store, [file]):
        return ""
    columns = (rows := scan(store, [file])).collect_schema()
    places = [columns.names().index(name) for name in measured_columns(file.path, columns)]
    return measure(file.path, rows.select(pl.nth(places)).collect())


def remove(uri: str) -> Action:
    return {"remove": {"path": uri, "deletionTimestamp": _now_ms(), "dataChange": True}}


def made_legal(actions: list[Action]) -> list[Action]:
    """Return a commit's actions without the removal of any file that it also adds."""
    added = {action["add"]["path"] for action in actions if "add" in action}
    return [action for action in actions if action.get("remove", {}).get("path") not in added]


def encode_commit(actions: Iterable[Action]) -> bytes:
    """Return actions as JSON Lines in UTF-8, since `deltalake` misreads some surrogate pairs."""
    return "".join(f"{json.dumps(action, ensure_ascii=False)}\n" for action in actions).encode()


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
