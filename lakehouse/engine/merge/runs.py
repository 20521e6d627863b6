"""Runs of equal rows. A ledger's are long, and comparing neighbours costs far less than hashing."""

import polars as pl


def starts_run(*columns: str) -> pl.Expr:
    """Return whether a row is the first, or differs in these columns from the one before."""
    differs = (pl.col(name).ne_missing(pl.col(name).shift()) for name in columns)
    return pl.any_horizontal(*differs, pl.int_range(pl.len()) == 0)


def runs_of(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Return the values of each run in some columns, with its length in `len`."""
    first = rows.select(columns).with_row_index("len").filter(starts_run(*columns))
    return first.with_columns(pl.col("len").shift(-1, fill_value=rows.height) - pl.col("len"))
