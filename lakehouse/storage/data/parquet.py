"""Writing rows to Parquet files, and verifying the files before they are read."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import polars as pl
from msgspec import structs

from lakehouse.concurrency import batches, in_parallel
from lakehouse.errors import DamagedFileError
from lakehouse.storage.data.ranges import gathered, joined
from lakehouse.storage.data.sizes import width_of
from lakehouse.storage.data.statistics import measure
from lakehouse.storage.data.types import layout_of
from lakehouse.storage.io.local import sha256_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import ROW_BYTES, DataFile, Usage

LEDGERS = "_ledgers"
ROW_GROUP = 65_536
_WIDE_GROUP_BYTES = 8 << 20  # for rows that are wider than most. A reader holds several groups
HOW_TO_REPAIR = "`lakehouse repair` fixes it. Rows that only an earlier release has need a backup."


def table_folder(table: str) -> str:
    return table.replace(".", "/")


def ledger_folder(table: str, *within: str) -> str:
    return "/".join([LEDGERS, table, *within])


def write_rows(
    store: ObjectStore,
    folder: str,
    rows: pl.DataFrame,
    *,
    group: int = ROW_GROUP,
    bounds: bool = True,
) -> DataFile:
    """Write rows to a new file in a folder, and return its record.

    `group` is the size of a row group. With `bounds`, each has statistics that readers skip by.
    """
    width = width_of(rows)
    if width > ROW_BYTES:
        group = min(group, 1 + _WIDE_GROUP_BYTES // width)
    buffer = io.BytesIO()
    rows.write_parquet(
        buffer, compression="zstd", compression_level=1, row_group_size=group, statistics=bounds
    )
    content = buffer.getvalue()
    path, sha256 = create_parquet(store, folder, content)
    layout, statistics = layout_of(rows.schema), measure(path, rows)
    return DataFile(path, len(content), rows.height, sha256, layout, statistics, width=width)


def create_parquet(store: ObjectStore, folder: str, content: bytes) -> tuple[str, str]:
    """Store a Parquet file's bytes under a new name, and return its path and its SHA-256."""
    path = f"{folder}/{store.new_name()}.parquet"
    store.create(path, content)
    sha256 = hashlib.sha256(content).hexdigest()
    store.mark_intact(path, sha256)
    return path, sha256


def write_stream(
    store: ObjectStore, folder: str, frames: Iterable[pl.DataFrame]
) -> DataFile | None:
    """Write rows that need not fit in memory to one file among the ledgers, if any come."""
    frames = (rows for rows in frames if rows.height)
    first, second = next(frames, None), next(frames, None)
    if first is None:
        return None
    if second is None:
        return write_rows(store, folder, first)
    from pyarrow.parquet import ParquetWriter  # slow to import

    path = f"{folder}/{store.new_name()}.parquet"
    count = size = 0
    with store.temporary() as copy:
        with ParquetWriter(copy, first.clear().to_arrow().schema, compression="zstd") as writer:
            for rows in chain([first, second], frames):
                writer.write_table(rows.to_arrow(), ROW_GROUP)
                count += rows.height
                size += rows.height * width_of(rows)
        sha256, layout = sha256_of(copy), layout_of(first.schema)
        file = DataFile(path, copy.stat().st_size, count, sha256, layout, width=size // count)
        store.create(path, copy)
    store.mark_intact(path, sha256)
    return file


def in_pieces(files: Iterable[DataFile], limit: int) -> Iterator[list[DataFile]]:
    """Group files, and cut large ones into ranges, so that each group has at most `limit` bytes."""

    def ranges(file: DataFile) -> Iterator[DataFile]:
        step = max(1, file.rows * limit // max(file.memory, 1))
        whole = file.pack_rows or file.rows
        for start in range(file.start, file.end, step):
            rows = min(step, file.end - start)
            cut = structs.replace(file, start=start, rows=rows, pack_rows=whole)
            yield file if rows == file.rows else cut

    return batches(chain.from_iterable(map(ranges, files)), lambda file: file.memory, limit)


def scan(store: ObjectStore, files: Iterable[DataFile]) -> pl.LazyFrame:
    """Read files that share one layout, as they were written. Raises if one is damaged."""
    parts = []
    for run in scans_of(store, files):
        rows = store.scan_parquet([file.path for file in run])
        parts.append(rows.slice(run[0].start, run[0].rows) if run[0].pack_rows else rows)
    return parts[0] if len(parts) == 1 else pl.concat(parts, how="diagonal")  # in any order


def scans_of(store: ObjectStore, files: Iterable[DataFile]) -> list[list[DataFile]]:
    """Verify and count files that are about to be read, and group those that one scan can take.

    That is any number of whole files, or one range of a pack.
    """
    files = joined(files)
    if store.verifies:
        verify_files(store, files)
    store.traffic.count(Usage(bytes_read=sum(file.own_size for file in files)))
    runs: list[list[DataFile]] = []
    for file in files:
        if file.pack_rows or not runs or runs[-1][0].pack_rows:
            runs.append([])
        runs[-1].append(file)
    return runs


def verify_files(store: ObjectStore, files: list[DataFile]) -> None:
    """Raise DamagedFileError unless each file has its recorded hash. None is hashed twice."""
    distinct = {file.path: file for file in files}.values()
    unknown = [file for file in distinct if not store.is_known_intact(file.path, file.sha256)]
    each = in_parallel if len(unknown) > 1 else map
    intact = each(lambda file: store.is_intact(file.path, file.sha256), unknown)
    for file, is_intact in zip(unknown, intact, strict=True):
        if not is_intact:
            raise DamagedFileError(store.url(file.path), HOW_TO_REPAIR)


def are_intact(store: ObjectStore, files: Iterable[DataFile]) -> bool:
    """Return whether all these files have their recorded hashes. None is hashed twice."""
    unknown = (file for file in files if not store.is_known_intact(file.path, file.sha256))
    return all(store.is_intact(file.path, file.sha256) for file in unknown)


def raise_unless_damaged(
    store: ObjectStore, files: Iterable[DataFile], error: BaseException
) -> None:
    """Raise an I/O error again if the files are intact, since it says nothing of their rows."""
    if isinstance(error, OSError) and all(store.is_intact(f.path, f.sha256) for f in files):
        raise error


def count_rows(store: ObjectStore, files: Iterable[DataFile]) -> int:
    """Count the rows that files hold now, whatever was recorded. An unreadable one has none."""
    total = 0
    for file in gathered(files):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, FileNotFoundError):
            total += scan(store.unverified(), [file]).select(pl.len()).collect().item()
    return total
