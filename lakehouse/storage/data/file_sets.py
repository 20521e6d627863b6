"""Reading a list of files, or of ranges in packs, as one table: with Polars, or as SQL."""

import glob
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from pathlib import Path

import polars as pl

from lakehouse.quoting import identifier, literal, literal_list
from lakehouse.storage.data.parquet import in_pieces, scan, scans_of
from lakehouse.storage.data.ranges import by_file, joined, whole_file
from lakehouse.storage.data.types import layout_of, sql_type
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile, Version
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.types import Columns

_MAX_SCANS = 8  # of ranges in one query, since each takes memory that DuckDB cannot spill


@dataclass(frozen=True)
class FileSet:
    """Files read as `columns`. A column that an older file lacks is null there."""

    store: ObjectStore
    files: tuple[DataFile, ...]
    columns: Columns

    @property
    def row_count(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def memory(self) -> int:
        """The bytes that its rows take once they are read."""
        return sum(file.memory for file in self.files)

    def pieces(self, limit: int) -> Iterator[pl.LazyFrame]:
        """Yield the rows as queries that each read at most `limit` bytes."""
        return (replace(self, files=tuple(own)).lazy() for own in in_pieces(self.files, limit))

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
        readers = [each for files in groups.values() for each in self._readers(files, named)]
        if list(groups) == [layout_of(self.columns)]:
            return " UNION ALL ".join(f"SELECT {', '.join(types)} FROM {each}" for each in readers)
        parts = [f"SELECT {nulls} WHERE false", *(f"SELECT * FROM {each}" for each in readers)]
        return f"SELECT {casts} FROM ({' UNION ALL BY NAME '.join(parts)})"

    def _readers(self, files: list[DataFile], named: bool) -> list[str]:
        """Return SQL for files of one layout. Many scattered ranges are picked out of one scan."""
        files, scattered = joined(files), []
        if len(ranges := [file for file in files if file.pack_rows]) > _MAX_SCANS:
            rows = _labelled(self.store, self.columns, dict.fromkeys(ranges, "in"), "_is wanted")
            scattered = [f'(SELECT * EXCLUDE ("_is wanted") FROM ({rows}))']
            files = [file for file in files if not file.pack_rows]
        return [self._read_parquet(run, named) for run in scans_of(self.store, files)] + scattered

    def _read_parquet(self, run: list[DataFile], named: bool) -> str:
        urls = _listed(glob.escape(self.store.url(file.path)) for file in run)
        # It would take a column from any `name=value` folder, even one above the lake.
        options = "hive_partitioning = false" + (", filename = '_file'" if named else "")
        rows, first = f"read_parquet({urls}, {options})", run[0]
        return f"(FROM {rows} LIMIT {first.rows} OFFSET {first.start})" if first.pack_rows else rows

    def _by_layout(self) -> dict[str, list[DataFile]]:
        groups = defaultdict(list)
        for file in self.files:
            groups[file.layout].append(file)
        return groups


def load_together(sets: Sequence[FileSet], max_rows: int) -> list[pl.DataFrame]:
    """Return the rows of each of some sets of one table's files, reading each file once.

    Returns nothing if the files have more than `max_rows`, or Polars cannot read one.
    """
    files = tuple(chain(*by_file(file for each in sets for file in each.files).values()))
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
    starts = {file: end - file.rows for file, end in zip(read, ends, strict=True)}

    def cut(each: FileSet) -> pl.DataFrame:
        runs = [[0, 0]]  # the start and end of each unbroken run of its rows
        for file in chain(*each._by_layout().values()):
            if starts[file] != runs[-1][1]:
                runs.append([starts[file], starts[file]])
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
    whole = {file: key for file, key in keys.items() if not file.pack_rows}
    rows = FileSet(store, tuple(whole), columns).sql(named=True)
    paths = literal_list(store.url(file.path) for file in whole)
    names = f"unnest({paths}::TEXT[]) AS _file, unnest({literal_list(whole.values())}::TEXT[])"
    parts = [
        f"SELECT * EXCLUDE (_file) FROM ({rows}) JOIN (SELECT {names} AS _partition) USING (_file)"
    ]
    packed = FileSet(store, tuple(file for file in keys if file.pack_rows), columns)
    for ranges in packed._by_layout().values():
        parts.append(_labelled(store, columns, {file: keys[file] for file in ranges}))
    return f"({' UNION ALL '.join(parts)})"


def _labelled(
    store: ObjectStore, columns: Columns, labels: Mapping[DataFile, str], name: str = "_partition"
) -> str:
    """Return SQL for some ranges of packs that share a layout, with their labels in `name`.

    The packs are read whole in one scan, so their rows come in order. A scan for each would keep
    about 2 MB that DuckDB cannot spill.
    """
    packs, runs = [], list[tuple[str, int]]()
    for ranges in by_file(labels).values():
        first, end = ranges[0], 0
        packs.append(whole_file(first))
        for file in ranges:
            runs += [("", file.start - end), (labels[file], file.rows)]
            end = file.end
        runs.append(("", first.pack_rows - end))
    span = FileSet(store, tuple(packs), columns).sql()
    names, sizes = _listed(name for name, _ in runs), _listed(str(size) for _, size in runs)
    each = f"SELECT unnest({names}) AS _partition, unnest({sizes})::BIGINT AS size"
    # In two steps, since DuckDB makes the lists of 2,048 runs at once.
    cut = f"SELECT _partition, least(unnest(range(size, 0, -512)), 512) AS size FROM ({each})"
    label = identifier(name)
    by_row = f"SELECT {label} FROM (SELECT _partition AS {label}, unnest(range(size)) FROM ({cut}))"
    return f"FROM ({span}) POSITIONAL JOIN ({by_row}) WHERE {label} <> ''"


def _listed(texts: Iterable[str]) -> str:
    """Return a list in SQL. DuckDB parses one long text far sooner than thousands of short ones."""
    return f"string_split({literal(chr(31).join(texts))}, chr(31))"
