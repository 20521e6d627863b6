"""What a log adds to a ledger: each row's identity and order, and the rows that remove others.

- A database's **change** replaces all that came of the row with its identity, its primary key. If
  the query gives nothing for it, that is a delete. So a table is its query over the source table.
- A **wipe** removes all before it: a tombstone those with its identity, a message's key, and a
  truncate all of its source's.
"""

from collections.abc import Mapping

import polars as pl

from lakehouse.digests import row_hashes
from lakehouse.engine.compile.query import MAX_LINES, ROW
from lakehouse.sources.chunk import (
    CHANGES,
    DELETE,
    KEY,
    LOG_COLUMNS,
    OP,
    ORDER,
    PROBLEM,
    SEQUENCE,
    TIME,
    TOMBSTONE,
    TRUNCATE,
    WIPES,
)

FROM_BRONZE = {name: LOG_COLUMNS[name] for name in (OP, KEY, TIME, ORDER, SEQUENCE)}
IN_LEDGER = ["_source", "_identity", "_sent", SEQUENCE, "_is_change", "_wipes"]
ABSENT = "_absent"  # marks a delivered row for which the query gave nothing

NO_WIPES = pl.DataFrame(
    schema={"_source": pl.Int16, **dict.fromkeys(["_identity", "_at", "_after"], pl.Int64)}
)

# It only says what to remove, so the query is not shown it.
IS_BARE = (
    pl.col(OP).is_in(WIPES) | ((pl.col(OP) == DELETE) & pl.col(KEY).is_not_null())
).fill_null(False)


def facts_of(rows: pl.DataFrame, source: int) -> pl.DataFrame:
    """Return what the ledger needs to know of some bronze rows, from the source with a number."""
    op, key = pl.col(OP), rows[KEY]
    repeats_delete = (op == TOMBSTONE) & pl.col(SEQUENCE).is_not_null()
    rows = rows.with_columns(pl.when(repeats_delete).then(pl.lit(DELETE)).otherwise(op).alias(OP))
    identity = row_hashes(key.to_frame()).reinterpret(signed=True).set(key.is_null(), None)
    return rows.select(
        *ROW,
        pl.when(~IS_BARE).then(PROBLEM).alias(PROBLEM),
        OP,
        SEQUENCE,
        _source=pl.lit(source, pl.Int16),
        _identity=pl.when(op.ne_missing(TRUNCATE)).then(identity),
        _sent=pl.coalesce(ORDER, pl.col("_arrived_at").dt.epoch("us")),
        _logged_at=pl.coalesce(TIME, "_arrived_at"),
        _is_change=(op.is_in(CHANGES) & key.is_not_null()).fill_null(False),
        _wipes=op.is_in(WIPES).fill_null(False),
        _change_key=pl.when(op.is_in(CHANGES)).then(f"\x1e{source} " + pl.col(KEY)),
    )


def latest_wipes(rows: pl.LazyFrame, ranks: Mapping[str, int]) -> pl.DataFrame:
    """Return the last wipe of each identity among some ledger rows. A truncate has no identity."""
    arrival = pl.col("_delivery").replace_strict(ranks, return_dtype=pl.Int64) * MAX_LINES
    return (
        rows.filter("_wipes")
        .select("_source", "_identity", _at="_sent", _after=arrival + pl.col("_line"))
        .sort("_at", "_after")
        .unique(["_source", "_identity"], keep="last")
        .collect()
    )


def with_wiped(rows: pl.DataFrame, wipes: pl.DataFrame) -> pl.DataFrame:
    """Add `_wiped`, for each row that a wipe follows. The rows must have their `_rank`."""
    sent, arrival = pl.col("_sent"), pl.col("_rank") * MAX_LINES + pl.col("_line")
    is_before = (sent < pl.col("_at")) | ((sent == pl.col("_at")) & (arrival < pl.col("_after")))
    rows = rows.with_columns(_wiped=False)
    is_truncate = pl.col("_identity").is_null()
    truncates, tombstones = wipes.filter(is_truncate).drop("_identity"), wipes.filter(~is_truncate)
    for own, on in ((truncates, ["_source"]), (tombstones, ["_source", "_identity"])):
        if own.height:
            wiped = pl.col("_wiped") | is_before.fill_null(False)
            rows = rows.join(own, on, "left").with_columns(_wiped=wiped).drop("_at", "_after")
    return rows


def in_log_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace `_arrival` by a number that puts each key's rows in the order of their log."""
    place = pl.struct("_sent", "_arrival").rank("dense").cast(pl.Int64)
    rows = rows.with_columns(_arrival=place)
    if not rows[SEQUENCE].count():
        return rows
    # Messages may be sent again. Those since a key was last copied go by the database's own order.
    copied = pl.when(pl.col(SEQUENCE).is_null()).then("_arrival").max().over("_key")
    sequence = (
        pl.when(pl.col("_arrival") < copied).then(-1).otherwise(pl.col(SEQUENCE).fill_null(0))
    )
    return rows.with_columns(_arrival=pl.struct(sequence, "_arrival").rank("dense").cast(pl.Int64))


def implied_deletes(rows: pl.LazyFrame, key: list[str], ranks: Mapping[str, int]) -> pl.DataFrame:
    """Return a delete for each key of a history that a later row ends without naming it."""
    own = ["_delivery", "_line", "_event", "_known", "_version", "_deleted"]
    rank = pl.col("_delivery").replace_strict(ranks, return_dtype=pl.Int64)
    found = (
        rows.filter(pl.col("_reason").is_null())
        .select(*key, *own, *IN_LEDGER)
        .sort("_sent", rank, "_line")
        .collect()
    )
    place, has_identity = pl.int_range(pl.len()), pl.col("_identity").is_not_null()
    found = found.with_columns(_place=place)

    def following(is_one: pl.Expr, *among: str) -> pl.Expr:
        return pl.when(is_one).then("_place").shift(-1).backward_fill().over(among)

    is_live, origin = ~pl.col("_deleted"), pl.col("_delivery") + pl.col("_line").cast(pl.String)
    starts_line = origin.ne_missing(origin.shift())
    found = found.with_columns(_starts=starts_line).with_columns(
        _same_key=following(pl.col(key[0]).is_not_null(), *key),
        _replaced=following(
            pl.col("_starts") & has_identity & (pl.col("_wipes") | pl.col("_is_change")),
            "_source",
            "_identity",
        ),
        _truncated=following(pl.col("_wipes") & ~has_identity, "_source"),
    )
    ender = pl.min_horizontal("_replaced", "_truncated")
    # A key that is there again at the same moment, as after a new copy, never went.
    goes_on = pl.col("_sent").gather(pl.col("_same_key")) <= pl.col("_sent").gather(ender)
    taken = {name: pl.col(name).gather(ender) for name in ("_delivery", "_line", "_known")}
    return (
        found.with_columns(
            **taken,
            _event=pl.max_horizontal("_event", pl.col("_event").gather(ender)),
            _ends=is_live & ender.is_not_null() & ~goes_on.fill_null(False),
        )
        .filter("_ends")
        .select(*key, *own)
        .with_columns(_deleted=True)
    )
