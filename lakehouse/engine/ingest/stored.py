"""Reading back what bronze has of some deliveries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.tables import DELIVERY_COLUMNS
from lakehouse.engine.runtime.context import Context
from lakehouse.sources.chunk import PROBLEM, TYPED
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.parquet import in_pieces
from lakehouse.storage.data.ranges import gathered
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Delivery, Dialect
from lakehouse.tables.source import Source
from lakehouse.tables.types import Columns


def bronze_text(
    context: Context,
    source: Source,
    deliveries: Sequence[Delivery],
    also: Columns | None = None,
    *,
    in_chunks: bool = True,
) -> Iterator[pl.DataFrame]:
    """Yield the declared columns of some deliveries as text, and some others of bronze's."""
    texts = dict.fromkeys([*source.types, PROBLEM, TYPED], pl.String())
    columns = {**texts, **DELIVERY_COLUMNS, **(also or {})}
    files = dict.fromkeys(file for delivery in deliveries for file in delivery.files)
    is_own = pl.col("_delivery").is_in([delivery.key for delivery in deliveries])
    for chunk in in_pieces(files, context.runtime.batch_bytes) if in_chunks else [files]:
        yield FileSet(context.store, tuple(chunk), columns).lazy().filter(is_own).collect()


def dialect_of(context: Context, source: Source, delivery: Delivery) -> Dialect:
    """Return a delivery's dialect. The first release stored none, so its notation is found anew."""
    if delivery.dialect is not None:
        return delivery.dialect
    from lakehouse.sources.formats.inference import Notation  # slow to import

    notation = Notation(source)
    for rows in bronze_text(context, source, [delivery]):
        notation.add(rows.to_arrow())
    return notation.added_to(Dialect(), delivery.point)


def raw_values(sources: Sources, store: ObjectStore, rows: pl.DataFrame) -> pl.DataFrame:
    """Return some rows' `_delivery` and `_line`, with what was delivered as JSON in `raw`."""
    by_source, found = defaultdict(list), [rows.clear().with_columns(raw=pl.lit(""))]
    for source, delivery in map(sources.origin, rows["_delivery"].unique()):
        by_source[source].append(delivery)
    for source, own in by_source.items():
        text = {name: pl.String() for delivery in own for name in delivery.columns}
        files = tuple(gathered(file for delivery in own for file in delivery.files))
        found.append(
            FileSet(store, files, {**text, **rows.schema})
            .lazy()
            .with_columns(_delivery=sources.prefix(source) + pl.col("_delivery"))
            .join(rows.lazy(), on=ROW, how="semi")
            .select(*ROW, raw=pl.struct(list(text)).struct.json_encode() if text else pl.lit(""))
            .collect(engine="streaming")
        )
    return pl.concat(found)
