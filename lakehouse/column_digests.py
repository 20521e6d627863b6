"""A digest for each column, such that equal digests of some columns mean equal rows of those.

A sum of one column's hashes would miss two values that swap rows. So each value is hashed with its
row's key. With no key, it is hashed with the values to its left, as far as it takes to tell the
rows apart. Either way, a column that is added on the right changes no other column's digest.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import polars as pl
from xxhash import xxh3_64_hexdigest

from lakehouse.digests import ODD, WORD, as_words, digest_of, types_of, with_row_hash, with_states
from lakehouse.hashing import hash_of

# How far a key is looked for where none is declared. These are part of the lake's format.
_SEARCHED_ROWS, _SEARCHED_COLUMNS = 65_536, 6
_PRIME = pl.lit(251, pl.UInt64)


class Digests(NamedTuple):
    """The digest of some rows, and that of each of their columns by its name."""

    whole: str
    columns: dict[str, str]


class _Sums(NamedTuple):
    """The sums of some rows' hashes."""

    rows: int
    whole: int
    key_length: int  # how many of the first columns the others are hashed with
    columns: Sequence[int]


def digests_by_column(
    rows: pl.DataFrame, sizes: Sequence[int], key: Sequence[str]
) -> list[Digests]:
    """Return the digests of each run of rows, given how long each run is. None may be empty.

    The columns' digests are sound only for a run in which `key`, if there is one, is unique.
    """
    hasher = _Hasher(rows, key)
    return list(map(hasher.digests, hasher.sums(as_words(rows)[0], sizes))) if sizes else []


class RunningDigests:
    """What `digests_by_column` gives for one run, whose rows come a frame at a time."""

    def __init__(self, key: Sequence[str]) -> None:
        self._key, self._empty = key, pl.DataFrame()
        self._sums, self._waiting = list[_Sums](), list[pl.DataFrame]()

    def add(self, rows: pl.DataFrame) -> None:
        self._empty = rows.clear()
        self._waiting.append(as_words(rows)[0].collect(engine="in-memory"))
        words = pl.concat(self._waiting)
        # A key is looked for among all the rows, so they wait until they are too many for that.
        if words.height and (self._key or self._sums or words.height > _SEARCHED_ROWS):
            hasher, self._waiting = _Hasher(rows, self._key), []
            self._sums += hasher.sums(words.lazy(), [words.height], searches=False)

    @property
    def value(self) -> Digests:
        waiting = sum(words.height for words in self._waiting)
        if not (waiting or self._sums):
            return Digests("", {})
        hasher = _Hasher(self._empty, self._key)
        sums = self._sums or hasher.sums(pl.concat(self._waiting).lazy(), [waiting])
        rows, whole, (key_length, *_), columns = zip(*sums, strict=True)
        totals = list(map(sum, zip(*columns, strict=True)))
        return hasher.digests(_Sums(sum(rows), sum(whole), key_length, totals))


class _Hasher:
    """Hashes rows that have one schema. It takes the key's columns first, and then the others."""

    def __init__(self, rows: pl.DataFrame, key: Sequence[str]) -> None:
        self._types, (_, self._words) = types_of(rows.schema), as_words(rows)
        self._order = list(map(rows.columns.index, dict.fromkeys([*key, *rows.columns])))
        self._key_length = len(set(key))
        self._salts: dict[int, list[tuple[str, str]]] = {}

    def sums(
        self, words: pl.LazyFrame, sizes: Sequence[int], *, searches: bool = True
    ) -> list[_Sums]:
        """Add up the hashes of each run of rows, which are given as `as_words` gives them."""
        width, ordered = len(self._order), [self._words[n] for n in self._order]
        frame, state = words.with_columns(run=_run_numbers(sizes)).set_sorted("run"), "state"
        lengths = [self._key_length or width] * len(sizes)
        if self._key_length:
            frame, state = with_states(frame, ordered[: self._key_length], "key"), "key"
        elif searches and min(sizes) <= _SEARCHED_ROWS:
            frame = frame.collect(engine="in-memory").lazy()  # so that text is hashed once
            lengths = _shortest_keys(frame, ordered, sizes)
        frame = with_row_hash(with_states(frame, self._words, "state"), f"state {width}")
        key, hashes = _column_hashes(ordered, state, lengths)
        frame = frame.with_columns(length=pl.lit(pl.Series(lengths)).gather(pl.col("run")))
        runs = frame.with_columns(key=key).group_by("run", maintain_order=True)
        totals = runs.agg(pl.sum("hash"), *(h.sum().alias(str(n)) for n, h in enumerate(hashes)))
        # Polars would keep what an expression uses twice, for every column at once.
        one_by_one = pl.QueryOptFlags(comm_subexpr_elim=False)
        found = totals.collect(engine="in-memory", optimizations=one_by_one).rows()
        each_run = zip(sizes, lengths, found, strict=True)
        return [_Sums(size, whole, length, own) for size, length, (_, whole, *own) in each_run]

    def digests(self, sums: _Sums) -> Digests:
        """Return some rows' digests. A column's also covers the names and types of its key."""
        if (length := sums.key_length) not in self._salts:
            types = [self._types[n] for n in self._order]
            self._salts[length] = [
                (own[0], hash_of(types[: min(n, length)], own)) for n, own in enumerate(types)
            ]
        columns = {
            name: xxh3_64_hexdigest(f"{salt} {total % WORD} {sums.rows}".encode())
            for (name, salt), total in zip(self._salts[length], sums.columns, strict=True)
        }
        return Digests(digest_of(self._types, sums.whole, sums.rows), columns)


def _column_hashes(
    columns: Sequence[Sequence[str]], state: str, lengths: Sequence[int]
) -> tuple[pl.Expr, list[pl.Expr]]:
    """Return the hash of a row's key, and a hash for each column that expects that as `key`.

    A run's key is as many of the first columns as `lengths` says. Each of those is hashed with the
    ones before it, which `state` has done already, and each of the others with all of the key.
    """
    shortest, longest = min(lengths), max(lengths)
    length = pl.col("length")
    key, hashes = pl.col(f"{state} {longest}"), []
    for other in set(lengths) - {longest}:
        key = pl.when(length == other).then(f"{state} {other}").otherwise(key)
    for n, words in enumerate(columns):
        own = reduce(lambda mixed, word: (mixed ^ pl.col(word)) * ODD[0], words, pl.col("key"))
        if n < longest:
            in_key = pl.col(f"{state} {n + 1}")
            own = in_key if n < shortest else pl.when(length > n).then(in_key).otherwise(own)
        # Without this product a sum would be nearly linear, and two changes could cancel out. The
        # addition is for hashes whose low bits are all 0, as a round float's is under a null key.
        hashes.append((own + ODD[1]) * (own // _PRIME))
    return key, hashes


def _run_numbers(sizes: Sequence[int]) -> pl.Series:
    numbers = pl.int_range(len(sizes), dtype=pl.UInt32).repeat_by(pl.Series(sizes)).explode()
    return pl.select(numbers).to_series()


def _shortest_keys(
    words: pl.LazyFrame, columns: Sequence[Sequence[str]], sizes: Sequence[int]
) -> list[int]:
    """Return how many of the first columns tell each run's rows apart, or else the width."""
    lengths = [0 if size == 1 else len(columns) for size in sizes]
    open_runs = {run for run, size in enumerate(sizes) if 1 < size <= _SEARCHED_ROWS}
    for length in range(1, min(len(columns), _SEARCHED_COLUMNS + 1)):
        if open_runs:
            states = with_states(words, columns[:length], "state")
            counts = states.group_by("run").agg(pl.n_unique(f"state {length}"))
            for run, count in counts.collect(engine="in-memory").iter_rows():
                if run in open_runs and count == sizes[run]:
                    lengths[run] = length
                    open_runs.remove(run)
    return lengths
