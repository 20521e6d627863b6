"""Where a release keeps its quarantined rows."""

import polars as pl

from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import DataFile
from lakehouse.tables.types import Columns

# The layout of a merged partition's exceptions, and of the rejects of a table that reads no source.
EXCEPTIONS: Columns = {
    **dict.fromkeys(["table_name", "partition", "delivery"], pl.String()),
    "line": pl.Int64(),
    **dict.fromkeys(["reason", "raw", "outcome", "_delivery"], pl.String()),
    "_origin": pl.String(),  # the partition under which the ledger keeps the row
}


def quarantined_rows(state: TableState) -> int:
    """Count a table's quarantined rows, from its records."""
    from_ledger = sum(merge.quarantined for merge in state.merged.values())
    return from_ledger + sum(file.rows for file in _rejects(state))


def quarantine_files(release: Release) -> FileSet:
    """Return the files that hold quarantined rows. They hold other outcomes too."""
    states = [release.table(name) for name in release.manifest.tables]
    merged = (merge for state in states for merge in state.merged.values() if merge.quarantined)
    files = [merge.exceptions for merge in merged if merge.exceptions]
    files += [file for state in states for file in _rejects(state)]
    return FileSet(release.store, tuple(files), EXCEPTIONS)


def _rejects(state: TableState) -> list[DataFile]:
    parts = state.partitions.values()
    latest = (p.hold if p.hold and p.hold.cause == "check" else p.published for p in parts)
    return [attempt.rejects for attempt in latest if attempt and attempt.rejects]
