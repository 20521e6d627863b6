"""Hashes of rows. They are part of the lake's format, so they never vary by version.

The libraries' own row hashes may, so these are plain arithmetic on 64 bits, and XXH3 for text.
"""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import polars as pl
from xxhash import xxh3_64_intdigest

from lakehouse.hashing import hash_of

_WORD, _SAMPLE = 2**64, 5_000
_NULL = pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
_ODD = (pl.lit(0xBF58476D1CE4E5B9, pl.UInt64), pl.lit(0x94D049BB133111EB, pl.UInt64))
_HALF = pl.lit(2**32, pl.UInt64)


def digest(rows: pl.DataFrame) -> str:
    """Hash rows, blind to their order but not to repeats. No rows give the empty string."""
    return digests(rows, [rows.height])[0]


def digests(rows: pl.DataFrame, sizes: Iterable[int]) -> list[str]:
    """Return the digest of each run of rows, given how long each run is."""
    hashes, runs = row_hashes(rows), pairwise([0, *accumulate(sizes)])
    return [digest_of(rows.schema, int(hashes[a:b].sum()), b - a) for a, b in runs]


def digest_of(schema: pl.Schema, total: int, rows: int) -> str:
    """Return the digest of some rows from the sum of their hashes, added in any order."""
    columns = [
        (name, type(kind).__name__, getattr(kind, "scale", 0)) for name, kind in schema.items()
    ]
    return hash_of(columns, total % _WORD, rows) if rows else ""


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
        return digest_of(self._schema, self._total, self._rows)


def row_hashes(rows: pl.DataFrame) -> pl.Series:
    """Return a 64-bit hash of each row."""
    words = [
        word.alias(f"{n} {m}")
        for n, column in enumerate(rows)
        for m, word in enumerate(_words(column))
    ]
    mixed, state = pl.DataFrame(words).lazy().with_columns(state=_NULL), pl.col("state")
    for word in (*(pl.col(word.name).fill_null(_NULL) for word in words), _NULL):
        mixed = mixed.with_columns(state=(state ^ word) * _ODD[0])
        mixed = mixed.with_columns(state=(state ^ (state // _HALF)) * _ODD[1])
    return mixed.select(state ^ (state // _HALF)).collect(engine="in-memory").to_series()


def _words(column: pl.Series) -> list[pl.Series]:
    """Return a column as the 64-bit integers that stand for it in a hash."""
    kind = column.dtype
    if kind.is_nested():
        column = column.to_frame().select(pl.struct(pl.all()).struct.json_encode()).to_series()
    elif kind.is_float():
        return [column.cast(pl.Float64).reinterpret(dtype=pl.UInt64)]
    elif isinstance(kind, pl.Decimal):
        number = column.to_physical()
        is_wide = (kind.precision or 38) > 18
        high = [number // pl.Series([_WORD], dtype=pl.Int128)] if is_wide else []
        return [part.cast(pl.UInt64, wrap_numerical=True) for part in (number, *high)]
    elif kind.is_integer() or kind.is_temporal() or kind == pl.Boolean:
        return [column.to_physical().cast(pl.UInt64, wrap_numerical=True)]
    texts = column.cast(pl.String)
    if texts.head(_SAMPLE).n_unique() > _SAMPLE * 0.9:  # as in comments, so repeats save nothing
        return [_hashes(texts.fill_null("")).set(texts.is_null(), None)]
    categories = pl.Categories.random()
    codes = texts.cast(pl.Categorical(categories))
    return [_hashes(categories.to_series()).gather(codes.to_physical())]


def _hashes(texts: pl.Series) -> pl.Series:
    return pl.Series(list(map(xxh3_64_intdigest, texts.cast(pl.Binary).to_list())), dtype=pl.UInt64)
