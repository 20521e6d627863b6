"""Running a query on one delivery that is too large to hold in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl
import polars.selectors as cs

from lakehouse.engine.compile.query import Query, Relations
from lakehouse.engine.compile.tables import CompiledSource
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.resources import Runtime
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import scan, write_rows
from lakehouse.storage.data.sizes import mean_width
from lakehouse.storage.data.spill import hash_of_columns, in_shares
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile

_GROUP_BYTES = 40  # to list one group of one chunk


def run_in_pieces(
    context: Context,
    query: Query,
    source: CompiledSource,
    chunks: Iterable[pl.DataFrame],
    others: Relations,
    scratch: ObjectStore,
) -> Iterator[pl.DataFrame]:
    """Spill a source's chunks to disk, and then return the query's output in pieces."""
    runtime = context.runtime
    in_utc = cs.datetime().dt.convert_time_zone("UTC")
    files = [write_rows(scratch, "_typed", rows.with_columns(in_utc)) for rows in chunks]
    together = query.keeps_together
    if together == ():
        pieces: Iterable[pl.LazyFrame] | None = (scan(scratch, [file]) for file in files)
    elif together and (columns := [c for c in source.columns if c.lower() in together]):
        pieces = _by_group(scratch, files, columns, runtime)
        if pieces is None:
            pieces = _by_hash(scratch, files, columns, runtime)
    else:
        pieces = None
    if pieces is None:  # the query's own engine has to spill, which is several times slower
        spilled = FileSet(scratch, tuple(files), source.columns)
        return query.stream({**others, source.name: spilled}, runtime.db, runtime, order="_line")
    return (query.run({**others, source.name: piece.collect()}, runtime.db) for piece in pieces)


def _by_group(
    store: ObjectStore, files: list[DataFile], columns: list[str], runtime: Runtime
) -> Iterable[pl.LazyFrame] | None:
    """Move each group to the chunk where it starts, which keeps neighbouring rows together.

    Returns None if the groups are too many to list, or a chunk would get too large.
    """
    group, found = hash_of_columns(columns).alias("group"), []
    for position, file in enumerate(files):
        found.append(
            scan(store, [file]).group_by(group).len().with_columns(file=position).collect()
        )
        if sum(each.height for each in found) * _GROUP_BYTES > runtime.max_bytes:
            return None
    sizes = pl.concat(found).with_columns(home=pl.col("file").min().over("group"))
    homes = sizes.group_by("home").agg(pl.sum("len"), pl.col("file").unique().sort()).sort("home")
    if (homes["len"] > runtime.max_bytes // mean_width(files)).any():
        return None
    return (
        scan(store, [files[position] for position in positions]).filter(
            group.is_in(sizes.filter(home=home)["group"].implode())
        )
        for home, _, positions in homes.rows()
    )


def _by_hash(
    store: ObjectStore, files: list[DataFile], columns: list[str], runtime: Runtime
) -> Iterable[pl.LazyFrame] | None:
    """Deal the groups out evenly. Returns None if one is too large by itself."""
    count = 1 + sum(file.memory for file in files) // runtime.batch_bytes
    hashed, sizes = hash_of_columns(columns), Counter[int]()
    for file in files:
        sizes.update(dict(scan(store, [file]).group_by(hashed % count).len().collect().rows()))
    if max(sizes.values()) * mean_width(files) > runtime.max_bytes:
        return None
    chunks = (scan(store, [file]).collect() for file in files)
    return (rows.lazy() for (rows,) in in_shares([chunks], hashed, count, runtime.spill_folder))
