"""Running a query on a source without sending DuckDB's way the columns that it only copies.

Moving text into DuckDB, through a window and out again costs more than most queries do. So DuckDB
gives only what it computes, with each row's position, and the rest is taken from the input.
"""

from collections.abc import Mapping

import polars as pl

from lakehouse.quoting import identifier
from lakehouse.storage.io.connection import Connection


def by_position(rows: pl.DataFrame) -> pl.DataFrame | None:
    """Number the deliveries, and put each row's position in `_line`. Both sort as they did.

    Returns None unless each delivery's rows are together, and in order.
    """
    runs = rows["_delivery"].rle_id()
    names = rows["_delivery"].filter(runs.diff().fill_null(1) != 0)
    if names.is_duplicated().any() or not (runs.cast(pl.Int64) * 2**40 + rows["_line"]).is_sorted():
        return None
    return rows.with_columns(_delivery=runs, _line=pl.int_range(pl.len()))


def run_with_copies(
    db: Connection,
    sql: str,
    params: Mapping[str, object],
    copies: Mapping[str, str],
    rows: pl.DataFrame,
) -> pl.DataFrame:
    """Run a query that finds `rows` as `by_position` gives them, and return its rows in order."""
    empty, given = (
        db.frame(f"FROM ({sql}\n) LIMIT 0", params),
        {_folded(n): n for n in rows.columns},
    )
    read = {_folded(name): given.get(_folded(own)) for name, own in copies.items()}
    copied = {name: own for name in empty.columns if (own := read.get(_folded(name)))}
    computed = ", ".join(identifier(n) for n in empty.columns if n == "_line" or n not in copied)
    found = db.frame(f"SELECT {computed} FROM ({sql}\n)", params)
    found = found if found["_line"].is_sorted() else found.sort("_line")
    kept = rows if found.height == rows.height else rows[found["_line"]]
    kinds = {**empty.schema, "_delivery": pl.String()}
    return pl.DataFrame(
        [kept[copied[n]].cast(kinds[n]).alias(n) if n in copied else found[n] for n in kinds]
    )


def _folded(name: str) -> bytes:
    """DuckDB ignores the case of ASCII letters alone."""
    return name.encode().lower()
