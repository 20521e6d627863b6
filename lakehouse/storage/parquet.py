"""Writing rows to Parquet files, and reading a list of files as one table."""

import glob
import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from lakehouse.quoting import identifier, literal, literal_list
from lakehouse.settings import is_local
from lakehouse.storage.records import DataFile, TableHeader, Usage, Version
from lakehouse.storage.store import Store
from lakehouse.storage.types import layout_of, sql_type
from lakehouse.tables.types import Columns

LEDGERS = "_ledgers"
_ROW_GROUP = 65_536


def table_folder(table: str) -> str:
    return table.replace(".", "/")


def ledger_folder(table: str, *within: str) -> str:
    return "/".join([LEDGERS, table, *within])


def partition_folder(table: str, header: TableHeader, key: str) -> str:
    column = header.folder_column
    return table_folder(table) + (f"/{column}={key}" if column else "")


def write_rows(
    store: Store, folder: str, rows: pl.DataFrame, *, group: int = _ROW_GROUP, bounds: bool = True
) -> DataFile:
    """With `bounds`, each group of rows has its least and greatest values, to be skipped by."""
    buffer = io.BytesIO()
    rows.write_parquet(
        buffer, compression="zstd", compression_level=1, row_group_size=group, statistics=bounds
    )
    content = buffer.getvalue()
    path = f"{folder}/{uuid4().hex}.parquet"
    store.create(path, content)
    sha256 = hashlib.sha256(content).hexdigest()
    return DataFile(path, len(content), rows.height, sha256, layout_of(rows.schema))


def scan(store: Store, files: Iterable[DataFile]) -> pl.LazyFrame:
    """Files that share one layout, as they were written."""
    paths, options = _to_read(store, files), dict[str, Any](glob=False, hive_partitioning=False)
    if not store.options:
        return pl.scan_parquet(paths, **options)
    remote = options | {"storage_options": store.polars_options, "credential_provider": None}
    runs = groupby(paths, is_local)  # a scratch store has files of both kinds
    return pl.concat(
        pl.scan_parquet(list(run), **(options if here else remote)) for here, run in runs
    )


def _to_read(store: Store, files: Iterable[DataFile]) -> list[str]:
    files = list(files)
    store.traffic.count(Usage(bytes_read=sum(file.size for file in files)))
    return [store.url(file.path) for file in files]


def is_intact(store: Store, file: DataFile) -> bool:
    return store.holds(file.path, file.sha256)


def raise_unless_damaged(store: Store, files: Iterable[DataFile], error: Exception) -> None:
    """Files that could not be read just now, and are intact, deserve no verdict."""
    if isinstance(error, OSError) and all(is_intact(store, file) for file in files):
        raise error


def count_rows(store: Store, files: Iterable[DataFile]) -> int:
    """What the files hold now, whatever was recorded. One that cannot be read holds nothing."""
    total = 0
    for file in files:
        with suppress(pl.exceptions.PolarsError, FileNotFoundError):
            total += scan(store, [file]).select(pl.len()).collect().item()
    return total


@dataclass(frozen=True)
class FileSet:
    """Files read as `columns`. A column that an older file lacks is null there."""

    store: Store
    files: tuple[DataFile, ...]
    columns: Columns
    folder_column: str | None = None

    def lazy(self) -> pl.LazyFrame:
        parts = [pl.LazyFrame(schema=dict(self.columns))]
        for files in self._by_layout().values():
            rows = scan(self.store, files)
            present = rows.collect_schema()
            parts.append(
                rows.select(
                    (pl.col(name) if name in present else pl.lit(None)).cast(kind).alias(name)
                    for name, kind in self.columns.items()
                )
            )
        return parts[1] if len(parts) == 2 else pl.concat(parts)

    def sql(self, *, named: bool = False) -> str:
        """If `named`, each row has its file's path in `_file`."""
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
        joined = literal(glob.escape("\x1f".join(_to_read(self.store, files))))
        paths = f"string_split({joined}, chr(31))"
        options = "hive_partitioning = false"
        # DuckDB would take a column from any `name=value` folder, even one above the lake.
        if self.folder_column and "=" not in self.store.location:
            types = f"{{{literal(self.folder_column)}: 'DATE'}}"
            options = f"hive_partitioning = true, hive_types = {types}{self._schema(files)}"
        naming = ", filename = '_file'" if named else ""
        return f"read_parquet({paths}, {options}{naming})"

    def _schema(self, files: list[DataFile]) -> str:
        """Told the columns, DuckDB does not open the first day's file to find them."""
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


def no_rows(columns: Columns) -> FileSet:
    return FileSet(Store(Path()), (), columns)


def labelled(store: Store, columns: Columns, versions: Mapping[str, Version]) -> str:
    """SQL for the rows of some partitions, each with its key in `_partition`."""
    keys = {file: key for key, version in versions.items() for file in version.files}
    rows = FileSet(store, tuple(keys), columns).sql(named=True)
    paths = literal_list(store.url(file.path) for file in keys)
    names = f"unnest({paths}::TEXT[]) AS _file, unnest({literal_list(keys.values())}::TEXT[])"
    return f"(FROM ({rows}) JOIN (SELECT {names} AS _partition) USING (_file))"
