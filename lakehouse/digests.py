"""Hashes of rows. They are part of the lake's format, so they never vary by version.

The libraries' own row hashes may, so these are plain arithmetic on 64 bits, and XXH3 for text.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import polars as pl

from lakehouse.hashing import hash_of

WORD = 2**64
ODD = (pl.lit(0xBF58476D1CE4E5B9, pl.UInt64), pl.lit(0x94D049BB133111EB, pl.UInt64))
_NULL = pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
_HALF = pl.lit(2**32, pl.UInt64)

ColumnType = tuple[str, str, int]  # a name, a kind of value and a scale


def digest(rows: pl.DataFrame) -> str:
    """Hash rows, blind to their order but not to repeats. No rows give the empty string."""
    return digests(rows, [rows.height])[0]


def digests(rows: pl.DataFrame, sizes: Iterable[int]) -> list[str]:
    """Return the digest of each run of rows, given how long each run is."""
    hashes, types = row_hashes(rows), types_of(rows.schema)
    runs = pairwise([0, *accumulate(sizes)])
    return [digest_of(types, int(hashes.slice(a, b - a).sum()), b - a) for a, b in runs]


def types_of(schema: pl.Schema) -> list[ColumnType]:
    """Return what a digest covers of each column besides its values."""
    return [(name, type(kind).__name__, getattr(kind, "scale", 0)) for name, kind in schema.items()]


def digest_of(types: Sequence[ColumnType], total: int, rows: int) -> str:
    """Return the digest of some rows from the sum of their hashes, added in any order."""
    return hash_of(types, total % WORD, rows) if rows else ""


class RunningDigest:
    """The digest of rows that come a frame at a time."""

    def __init__(self) -> None:
        self._schema, self._total, self._rows = pl.Schema(), 0, 0

    def add(self, rows: pl.DataFrame, hashes: pl.Series | None = None) -> None:
        """Take some rows, with their `row_hashes` if those are at hand."""
        self._total += int((row_hashes(rows) if hashes is None else hashes).sum())
        self._schema, self._rows = rows.schema, self._rows + rows.height

    @property
    def value(self) -> str:
        return digest_of(types_of(self._schema), self._total, self._rows)


def row_hashes(rows: pl.DataFrame) -> pl.Series:
    """Return a 64-bit hash of each row."""
    words, by_column = as_words(rows)
    mixed = with_row_hash(with_states(words, by_column, "state"), f"state {rows.width}")
    return mixed.select("hash").collect(engine="in-memory").to_series()


def as_words(rows: pl.DataFrame) -> tuple[pl.LazyFrame, list[list[str]]]:
    """Return rows as the 64-bit integers that stand for them, and each column's integers' names."""
    each = [
        {f"{n} {m}": word.fill_null(_NULL) for m, word in enumerate(_words(pl.nth(n), kind))}
        for n, kind in enumerate(rows.dtypes)
    ]
    words = rows.lazy().select(word.alias(name) for own in each for name, word in own.items())
    return words, list(map(list, each))


def with_states(words: pl.LazyFrame, columns: Sequence[Sequence[str]], name: str) -> pl.LazyFrame:
    """Add the columns `name 0`, `name 1` and on, where `name n` hashes the first n columns."""
    words = words.with_columns(_NULL.alias(f"{name} 0"))
    for n, own in enumerate(columns):
        for m, word in enumerate(own):
            words = _mixed(words, f"{name} {n + bool(m)}", pl.col(word), f"{name} {n + 1}")
    return words


def with_row_hash(states: pl.LazyFrame, last: str) -> pl.LazyFrame:
    """Add each row's `hash`, given the name of the state that covers all of its columns."""
    mixed = pl.col("hash")
    return _mixed(states, last, _NULL, "hash").with_columns(mixed ^ (mixed // _HALF))


def _mixed(frame: pl.LazyFrame, state: str, word: pl.Expr, into: str) -> pl.LazyFrame:
    frame, mixed = frame.with_columns(((pl.col(state) ^ word) * ODD[0]).alias(into)), pl.col(into)
    return frame.with_columns((mixed ^ (mixed // _HALF)) * ODD[1])


def _words(column: pl.Expr, kind: pl.DataType) -> list[pl.Expr]:
    if kind.is_nested():
        column = pl.struct(column).struct.json_encode()
    elif kind.is_float():
        return [column.cast(pl.Float64).reinterpret(dtype=pl.UInt64)]
    elif isinstance(kind, pl.Decimal):
        number = column.to_physical()
        high = [number // pl.lit(WORD, pl.Int128)] if (kind.precision or 38) > 18 else []
        return [part.cast(pl.UInt64, wrap_numerical=True) for part in (number, *high)]
    elif kind.is_integer() or kind.is_temporal() or kind == pl.Boolean:
        return [column.to_physical().cast(pl.UInt64, wrap_numerical=True)]
    from polars_hash import NonCryptographicHashingNameSpace  # a build may have nothing to hash

    return [NonCryptographicHashingNameSpace(column.cast(pl.String)).xxh3_64()]
