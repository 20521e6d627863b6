"""Deciding what becomes of each row of a ledger. Frames in, frames out.

It must be shown every row of each key that it is asked about.
"""

from collections.abc import Sequence

import polars as pl

from lakehouse.engine.compile.placement import in_partitions
from lakehouse.engine.compile.query import MAX_LINES, ROW
from lakehouse.engine.merge.ledger import ITEM
from lakehouse.engine.merge.log_rows import in_log_order, with_wiped
from lakehouse.engine.merge.runs import runs_of
from lakehouse.storage.records import Delivery
from lakehouse.tables.partitioning import Partitioning
from lakehouse.tables.table import Table
from lakehouse.tables.types import INSTANT

KEY_COLUMNS = [*ROW, "_partition", "_key", "_version", "_deleted", "_reason", "_late"]
CLOSED = "row: it would change a partition that has closed"
OUTSIDE = "row: its time is outside the calendar"
_BROKEN = "row: "


def resolve(
    rows: pl.DataFrame,
    table: Table,
    in_order: Sequence[Delivery],
    partitioning: Partitioning,
    wipes: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Add each row's `outcome`: accepted, superseded, tombstone or quarantined.

    If the table books corrections, add a row for each reversal, with the partition that it
    reverses in `_origin`. `wipes` are all those of the logs that it reads.
    """
    placed = in_partitions(partitioning.keys)
    outside = ~placed & ~pl.col("_deleted") & pl.col("_reason").is_null()
    ranked = pl.Enum([delivery.key for delivery in in_order])
    rows = rows.with_columns(
        _rank=pl.col("_delivery").cast(ranked).to_physical().cast(pl.Int64),
        _origin=pl.col("_partition"),
        _reason=pl.when(outside).then(pl.lit(OUTSIDE)).otherwise("_reason"),
        # Being late or outside the calendar is no fault of a row's values.
        _invalid=pl.col("_reason").is_not_null() & ~pl.col("_late"),
    )
    valid = pl.col("_reason").is_null()
    competes = valid
    if wipes is not None:
        rows = with_wiped(rows, wipes)
        competes = valid & ~pl.col("_wiped")
        # A broken message is no fault of the others, which are many deliveries' worth.
        rows = rows.with_columns(pl.col("_invalid") & ~pl.col("_reason").str.starts_with(_BROKEN))
    rows = _mark_superseded(rows, table, competes)
    if table.is_keyed and table.lateness and table.lateness.policy == "quarantine":
        rows = _reject_changes_to_closed(rows, table, in_order, partitioning)
        rows = _mark_superseded(rows, table, competes)
    if wipes is not None:
        rows = rows.with_columns(pl.col("_superseded") | pl.col("_wiped"))
    rows = rows.with_columns(
        outcome=pl.when("_superseded")
        .then(pl.lit("superseded"))
        .when(~valid)
        .then(pl.lit("quarantined"))
        .when("_deleted")
        .then(pl.lit("tombstone"))
        .otherwise(pl.lit("accepted"))
    )
    if table.books_corrections and table.is_keyed:
        rows = _book_reversals(rows, table, in_order, partitioning)
    return rows


def _mark_superseded(rows: pl.DataFrame, table: Table, valid: pl.Expr) -> pl.DataFrame:
    """Mark the rows that lose to a higher version, a later delivery, or else a later line."""
    if not table.is_keyed or _has_no_rivals(rows, table):
        return rows.with_columns(_superseded=pl.lit(False))
    # A group is all of its rows in one delivery, unless they were unnested from one line.
    spans_lines = table.group and ITEM not in rows
    arrival = pl.col("_rank") if spans_lines else pl.col("_rank") * MAX_LINES + pl.col("_line")
    rows = rows.with_columns(_arrival=arrival)
    rows = in_log_order(rows) if "_sent" in rows else rows
    order = pl.struct("_version", "_arrival").rank("dense") if table.version else pl.col("_arrival")
    rows = rows.with_columns(_order=order)
    rows = rows.with_columns(_best=pl.when(valid).then("_order").max().over("_key"))
    beaten = pl.col("_order") < pl.col("_best")
    if table.version:  # a row whose version cannot be read goes by when it came
        winner = pl.when(pl.col("_order") == pl.col("_best")).then("_arrival").max().over("_key")
        beaten = (
            pl.when(pl.col("_version").is_null())
            .then(pl.col("_arrival") < winner)
            .otherwise(beaten)
        )
    return rows.with_columns(_superseded=beaten.fill_null(False))


def _has_no_rivals(rows: pl.DataFrame, table: Table) -> bool:
    """Return True if each key came once, or each group in one delivery, and that settles all."""
    if "_sent" in rows and not table.lateness:
        keys = rows["_key"].drop_nulls()
        return keys.n_unique() == len(keys)
    if not table.group or table.version or table.lateness or ITEM in rows:
        return False
    return not runs_of(rows, "_key", "_rank").drop("len").unique()["_key"].is_duplicated().any()


def _reject_changes_to_closed(
    rows: pl.DataFrame, table: Table, in_order: Sequence[Delivery], partitioning: Partitioning
) -> pl.DataFrame:
    """Reject each later version of a key whose rows are in a partition that has closed."""
    final = pl.when("_stays").then("_order").min().over("_key")
    too_late = pl.col("_reason").is_null() & (pl.col("_order") > final)
    rejected = pl.when(too_late).then(pl.lit(CLOSED)).otherwise("_reason")
    return (
        _with_successors(rows, table, in_order, partitioning)
        .with_columns(_reason=rejected)
        .select(rows.columns)
    )


def _book_reversals(
    rows: pl.DataFrame, table: Table, in_order: Sequence[Delivery], partitioning: Partitioning
) -> pl.DataFrame:
    """Keep and reverse each row whose partition had closed when it was superseded."""
    beaten = _with_successors(rows, table, in_order, partitioning)
    kept = beaten.with_columns(
        outcome=pl.when("_stays").then(pl.lit("accepted")).otherwise("outcome")
    )
    reversals = beaten.filter("_stays").with_columns(
        outcome=pl.lit("reversal"), _partition="_booked_in"
    )
    return pl.concat([kept, reversals]).select(rows.columns)


def _with_successors(
    rows: pl.DataFrame, table: Table, in_order: Sequence[Delivery], partitioning: Partitioning
) -> pl.DataFrame:
    """Add `_stays` if a row's partition had closed when it was beaten, and `_booked_in`."""
    assert table.lateness is not None
    reigns = (  # each version that was the best when it came, and the rank of the one that beat it
        rows.filter(pl.col("_reason").is_null())
        .group_by("_key", "_rank")
        .agg(pl.col("_order").max())
        .sort("_key", "_rank")
        .filter(pl.col("_order") == pl.col("_order").cum_max().over("_key"))
        .select("_key", "_order", _successor=pl.col("_rank").shift(-1).over("_key"))
    )
    successors = pl.DataFrame(
        [
            (n, d.arrived_at, str(partitioning.nearest(d.arrived_at)))
            for n, d in enumerate(in_order)
        ],
        schema={"_successor": pl.Int64, "_beaten_at": INSTANT, "_booked_in": pl.String},
        orient="row",
    )
    ends = pl.col("_partition").replace_strict(
        list(map(str, partitioning.keys)), partitioning.ends, default=None, return_dtype=INSTANT
    )
    stays = (
        (pl.col("_beaten_at") >= ends + table.lateness.horizon)
        & pl.col("_reason").is_null()
        & ~pl.col("_deleted")
    ).fill_null(False)
    beaten = rows.join(reigns, on=["_key", "_order"], how="left")
    return beaten.join(successors, on="_successor", how="left").with_columns(_stays=stays)
