"""Running a query on one delivery that is too large to hold in memory."""

from collections.abc import Iterable, Iterator

import polars as pl
import polars.selectors as cs

from lakehouse.engine.compiled import CompiledSource
from lakehouse.engine.context import Context
from lakehouse.engine.queries.base import Query
from lakehouse.storage.parquet import FileSet, scan, write_rows
from lakehouse.storage.records import DataFile
from lakehouse.storage.store import Store


def run_in_pieces(
    context: Context,
    query: Query,
    source: CompiledSource,
    chunks: Iterable[pl.DataFrame],
    scratch: Store,
) -> Iterator[pl.DataFrame]:
    """Every chunk is taken before this returns."""
    in_utc = cs.datetime().dt.convert_time_zone("UTC")
    files = [write_rows(scratch, "typed", rows.with_columns(in_utc)) for rows in chunks]
    together = query.keeps_together
    if together == ():
        pieces: Iterable[pl.LazyFrame] | None = (scan(scratch, [file]) for file in files)
    elif together and (columns := [c for c in source.columns if c.lower() in together]):
        pieces = _by_group(scratch, files, columns, context.most_rows)
    else:
        pieces = None
    if pieces is None:  # the query's own engine has to spill, which is several times slower
        spilled = FileSet(scratch, tuple(files), source.columns)
        return query.stream({source.name: spilled}, context.db, context.batch_rows)
    return (query.run({source.name: piece.collect()}, context.db) for piece in pieces)


def _by_group(
    store: Store, files: list[DataFile], columns: list[str], most_rows: int
) -> Iterable[pl.LazyFrame] | None:
    """Each group's rows go with the chunk in which it first shows. None if one gets too large."""
    group = pl.struct(columns).hash().alias("group")
    sizes = pl.concat(
        scan(store, [file]).group_by(group).len().with_columns(file=position).collect()
        for position, file in enumerate(files)
    ).with_columns(home=pl.col("file").min().over("group"))
    homes = sizes.group_by("home").agg(pl.sum("len"), pl.col("file").unique().sort()).sort("home")
    if (homes["len"] > most_rows).any():
        return None
    return (
        scan(store, [files[position] for position in positions]).filter(
            group.is_in(sizes.filter(home=home)["group"].implode())
        )
        for home, _, positions in homes.rows()
    )
