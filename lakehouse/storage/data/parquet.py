"""Writing rows to Parquet files, and reading a list of files as one table."""

import glob
import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from pathlib import Path

import polars as pl

from lakehouse.concurrency import in_parallel
from lakehouse.errors import DamagedFileError
from lakehouse.quoting import identifier, literal, literal_list
from lakehouse.storage.data.statistics import measure
from lakehouse.storage.data.types import layout_of, sql_type
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile, TableHeader, Usage, Version
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import Columns

LEDGERS = "_ledgers"
_ROW_GROUP = 65_536
HOW_TO_REPAIR = "`lakehouse repair` fixes the current release. An earlier one needs a backup."


def table_folder(table: str) -> str:
    return table.replace(".", "/")


def ledger_folder(table: str, *within: str) -> str:
    return "/".join([LEDGERS, table, *within])


def partition_folder(table: str, header: TableHeader, key: PartitionKey) -> str:
    column = header.folder_column
    return table_folder(table) + (f"/{column}={key}" if column else "")


def write_rows(
    store: ObjectStore,
    folder: str,
    rows: pl.DataFrame,
    *,
    group: int = _ROW_GROUP,
    bounds: bool = True,
) -> DataFile:
    """Write rows to a new file in a folder, and return its record.

    `group` is the size of a row group. With `bounds`, each has statistics that readers skip by.
    """
    buffer = io.BytesIO()
    rows.write_parquet(
        buffer, compression="zstd", compression_level=1, row_group_size=group, statistics=bounds
    )
    content = buffer.getvalue()
    path = f"{folder}/{store.new_name()}.parquet"
    store.create(path, content)
    sha256 = hashlib.sha256(content).hexdigest()
    store.mark_intact(path, sha256)
    layout, statistics = layout_of(rows.schema), measure(path, rows)
    return DataFile(path, len(content), rows.height, sha256, layout, statistics)


def scan(store: ObjectStore, files: Iterable[DataFile]) -> pl.LazyFrame:
    """Read files that share one layout, as they were written. Raises if one is damaged."""
    return store.scan_parquet(_paths_to_read(store, files))


def _paths_to_read(store: ObjectStore, files: Iterable[DataFile]) -> list[str]:
    """Verify files that are about to be read, count their bytes, and return their paths."""
    files = list(files)
    if store.verifies:
        verify_files(store, files)
    store.traffic.count(Usage(bytes_read=sum(file.size for file in files)))
    return [file.path for file in files]


def verify_files(store: ObjectStore, files: list[DataFile]) -> None:
    """Raise DamagedFileError unless each file has its recorded hash. None is hashed twice."""
    unknown = [file for file in files if not store.is_known_intact(file.path, file.sha256)]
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
    for file in files:
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, FileNotFoundError):
            total += scan(store.unverified(), [file]).select(pl.len()).collect().item()
    return total


@dataclass(frozen=True)
class FileSet:
    """Files read as `columns`. A column that an older file lacks is null there."""

    store: ObjectStore
    files: tuple[DataFile, ...]
    columns: Columns
    folder_column: str | None = None

    @property
    def row_count(self) -> int:
        return sum(file.rows for file in self.files)

    def lazy(self) -> pl.LazyFrame:
        """Return the rows as a Polars query."""
        parts = [pl.LazyFrame(schema=dict(self.columns))]
        for files in self._by_layout().values():
            rows = scan(self.store, files)
            # By position, since Polars takes a name like `*` for a pattern.
            present = {name: pl.nth(n) for n, name in enumerate(rows.collect_schema())}
            columns = (
                present.get(name, pl.lit(None)).cast(kind).alias(name)
                for name, kind in self.columns.items()
            )
            parts.append(rows.select(columns))
        return parts[1] if len(parts) == 2 else pl.concat(parts)

    def sql(self, *, named: bool = False) -> str:
        """Return a SELECT of the rows. If `named`, each has its file's path in `_file`."""
        columns = {**self.columns, **({"_file": pl.String()} if named else {})}
        types = {identifier(name): sql_type(kind) for name, kind in columns.items()}
        casts = ", ".join(f"{name}::{kind} AS {name}" for name, kind in types.items())
        nulls = ", ".join(f"NULL::{kind} AS {name}" for name, kind in types.items())
        if not self.files:
            return f"SELECT {nulls} WHERE false"
        groups = self._by_layout()
        readers = [self._read_parquet(files, named) for files in groups.values()]
        if list(groups) == [layout_of(self.columns)]:
            return f"SELECT {', '.join(types)} FROM {readers[0]}"
        parts = [f"SELECT {nulls} WHERE false", *(f"SELECT * FROM {each}" for each in readers)]
        return f"SELECT {casts} FROM ({' UNION ALL BY NAME '.join(parts)})"

    def _read_parquet(self, files: list[DataFile], named: bool) -> str:
        # DuckDB parses one long text far sooner than thousands of short ones.
        urls = map(self.store.url, _paths_to_read(self.store, files))
        joined = literal(glob.escape("\x1f".join(urls)))
        paths = f"string_split({joined}, chr(31))"
        options = "hive_partitioning = false"
        # DuckDB would take a column from any `name=value` folder, even one above the lake.
        if self.folder_column and "=" not in self.store.location:
            types = f"{{{literal(self.folder_column)}: 'DATE'}}"
            options = f"hive_partitioning = true, hive_types = {types}{self._schema(files)}"
        naming = ", filename = '_file'" if named else ""
        return f"read_parquet({paths}, {options}{naming})"

    def _schema(self, files: list[DataFile]) -> str:
        """Return the option that tells DuckDB the columns, so it opens no file to find them."""
        is_flat = not any(kind.is_nested() for kind in self.columns.values())
        if not is_flat or files[0].layout != layout_of(self.columns):
            return ""
        fields = (
            f"{name}: {{name: {name}, type: '{sql_type(kind)}', default_value: NULL}}"
            for name, kind in zip(map(literal, self.columns), self.columns.values(), strict=True)
        )
        return f", schema = MAP {{{', '.join(fields)}}}"

    def _by_layout(self) -> dict[str, list[DataFile]]:
        groups = defaultdict(list)
        for file in self.files:
            groups[file.layout].append(file)
        return groups


def load_together(sets: Sequence[FileSet], max_rows: int) -> list[pl.DataFrame]:
    """Return the rows of each of some sets of one table's files, reading each file once.

    Returns nothing if the files have more than `max_rows`, or Polars cannot read one.
    """
    files = tuple({file.path: file for each in sets for file in each.files}.values())
    if not sets or (union := replace(sets[0], files=files)).row_count > max_rows:
        return []
    try:
        rows = union.lazy().collect()
    except pl.exceptions.PolarsError:
        return []
    if rows.height != union.row_count:
        return []
    read = list(chain(*union._by_layout().values()))
    ends = accumulate(file.rows for file in read)
    starts = {file.path: end - file.rows for file, end in zip(read, ends, strict=True)}

    def cut(each: FileSet) -> pl.DataFrame:
        runs = [[0, 0]]
        for file in chain(*each._by_layout().values()):
            if starts[file.path] != runs[-1][1]:
                runs.append([starts[file.path]] * 2)
            runs[-1][1] += file.rows
        return pl.concat(rows[start:end] for start, end in runs)

    return list(map(cut, sets))


def no_rows(columns: Columns) -> FileSet:
    """Return an empty table with these columns."""
    return FileSet(LocalStore(Path()), (), columns)


def with_partition_keys(
    store: ObjectStore, columns: Columns, versions: Mapping[PartitionKey, Version]
) -> str:
    """Return SQL for the rows of some partitions, each with its key in `_partition`."""
    keys = {file: str(key) for key, version in versions.items() for file in version.files}
    rows = FileSet(store, tuple(keys), columns).sql(named=True)
    paths = literal_list(store.url(file.path) for file in keys)
    names = f"unnest({paths}::TEXT[]) AS _file, unnest({literal_list(keys.values())}::TEXT[])"
    return f"(FROM ({rows}) JOIN (SELECT {names} AS _partition) USING (_file))"
