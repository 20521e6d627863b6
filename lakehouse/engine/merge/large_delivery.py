"""Running a query on one delivery that is too large to hold in memory."""

from collections.abc import Iterable, Iterator

import polars as pl
import polars.selectors as cs

from lakehouse.engine.compile.query import Query
from lakehouse.engine.compile.tables import CompiledSource
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.data.parquet import FileSet, scan, write_rows
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile


def run_in_pieces(
    context: Context,
    query: Query,
    source: CompiledSource,
    chunks: Iterable[pl.DataFrame],
    scratch: ObjectStore,
) -> Iterator[pl.DataFrame]:
    """Spill all chunks to disk, and then return the query's output in pieces."""
    runtime = context.runtime
    in_utc = cs.datetime().dt.convert_time_zone("UTC")
    files = [write_rows(scratch, "typed", rows.with_columns(in_utc)) for rows in chunks]
    together = query.keeps_together
    if together == ():
        pieces: Iterable[pl.LazyFrame] | None = (scan(scratch, [file]) for file in files)
    elif together and (columns := [c for c in source.columns if c.lower() in together]):
        pieces = _by_group(scratch, files, columns, runtime.max_rows)
    else:
        pieces = None
    if pieces is None:  # the query's own engine has to spill, which is several times slower
        spilled = FileSet(scratch, tuple(files), source.columns)
        return query.stream({source.name: spilled}, runtime.db, runtime.batch_rows)
    return (query.run({source.name: piece.collect()}, runtime.db) for piece in pieces)


def _by_group(
    store: ObjectStore, files: list[DataFile], columns: list[str], max_rows: int
) -> Iterable[pl.LazyFrame] | None:
    """Regroup chunks so that no group is split. Returns None if one would get too large."""
    group = pl.struct(columns).hash().alias("group")
    sizes = pl.concat(
        scan(store, [file]).group_by(group).len().with_columns(file=position).collect()
        for position, file in enumerate(files)
    ).with_columns(home=pl.col("file").min().over("group"))
    homes = sizes.group_by("home").agg(pl.sum("len"), pl.col("file").unique().sort()).sort("home")
    if (homes["len"] > max_rows).any():
        return None
    return (
        scan(store, [files[position] for position in positions]).filter(
            group.is_in(sizes.filter(home=home)["group"].implode())
        )
        for home, _, positions in homes.rows()
    )
