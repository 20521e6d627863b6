"""Running a query on a source, with DuckDB spared the columns that it only copies or numbers.

Moving text into DuckDB, sorting it for a window and moving it out costs more than most queries do.
So DuckDB gives only what it computes, with each row's position. The rest comes from the input.
"""

from collections.abc import Mapping

import polars as pl

from lakehouse.engine.compile.query import MAX_LINES
from lakehouse.engine.compile.syntax import Copies
from lakehouse.quoting import identifier
from lakehouse.storage.io.connection import Connection


def by_position(rows: pl.DataFrame) -> pl.DataFrame | None:
    """Number the deliveries, and put each row's position in `_line`. Both sort as they did.

    Returns None unless each delivery's rows are together, and in order.
    """
    runs = rows["_delivery"].rle_id()
    names = rows["_delivery"].filter(runs.diff().fill_null(1) != 0)
    if (
        names.is_duplicated().any()
        or not (runs.cast(pl.Int64) * MAX_LINES + rows["_line"]).is_sorted()
    ):
        return None
    return rows.with_columns(_delivery=runs, _line=pl.int_range(pl.len()))


def run_with_copies(
    db: Connection, sql: str, params: Mapping[str, object], copies: Copies, rows: pl.DataFrame
) -> pl.DataFrame:
    """Run a query that finds `rows` as `by_position` gives them, and return its rows in order."""
    empty = db.frame(f"FROM ({sql}\n) LIMIT 0", params)
    direct = _from_input(copies, rows.columns, empty.columns)
    computed = ", ".join(identifier(n) for n in empty.columns if n == "_line" or n not in direct)
    found = db.frame(f"SELECT {computed} FROM ({sql}\n)", params)
    found = found if found["_line"].is_sorted() else found.sort("_line")
    kept = (rows if found.height == rows.height else rows[found["_line"]]).select(**direct)
    kinds = {**empty.schema, "_delivery": pl.String()}
    return pl.DataFrame([kept[n].cast(kinds[n]) if n in direct else found[n] for n in kinds])


def _from_input(copies: Copies, given: list[str], output: list[str]) -> dict[str, pl.Expr]:
    """Return how to get some output columns. A name that the input lacks is another's alias."""
    columns = {_folded(name): pl.nth(n) for n, name in enumerate(given)}
    found = {_folded(name): columns.get(_folded(own)) for name, own in copies.plain.items()}
    for name, within in copies.numbered.items():
        if columns.keys() >= set(map(_folded, within)):
            groups = [columns[own] for own in dict.fromkeys(map(_folded, within))]
            found[_folded(name)] = pl.col("_line").cum_count().over(groups)
    return {name: own for name in output if (own := found.get(_folded(name))) is not None}


def _folded(name: str) -> bytes:
    """Return a name as DuckDB compares it, which ignores the case of ASCII letters alone."""
    return name.encode().lower()
