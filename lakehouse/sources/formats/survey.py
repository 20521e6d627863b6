"""Searching a table's distinct cells for the few that need a closer look.

Most tables have none. `surveyed` notes that on their columns, where it stays with any part of the
rows, so that many small deliveries are searched at once.
"""

from collections.abc import Iterable, Mapping, Set
from functools import lru_cache

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.sources.formats.labels import STEMS, is_label
from lakehouse.tables.source import Source

# Most columns have only these, which can be read in one way only.
_PLAIN_NUMBER = r"^-?(?:[0-9]+(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?|0\.[0-9]+)$"
_PLAIN_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_NOT_ODD, _POINTS = b"not odd", b"points"  # what a column's metadata may say of it


def surveyed(
    rows: pa.Table, distinct: Mapping[str, pa.Array], names: Set[str], source: Source
) -> pa.Table:
    """Note on each column what `odd_cells` and `plain_points` need not search it for.

    `distinct` has each column's distinct cells.
    """
    is_odd = bool(_odd(distinct.values(), names))
    patterns = plain_patterns(source)
    fields = []
    for field in rows.schema:
        notes = {} if is_odd else {_NOT_ODD: b""}
        if field.name in patterns:
            cells = distinct[field.name].drop_null()
            if (points := _plain_points(cells, cells, patterns[field.name])) in (0, len(cells)):
                notes[_POINTS] = b"all" if points else b"none"
        fields.append(field.with_metadata(notes))
    return pa.Table.from_arrays(rows.columns, schema=pa.schema(fields))


def odd_cells(rows: pa.Table, columns: Iterable[str], names: Set[str]) -> list[str]:
    """Return the distinct cells of some columns that are one of `names`, or say "total"."""
    unknown = [name for name in columns if _NOT_ODD not in _notes(rows, name)]
    return _odd([rows[name].unique() for name in unknown], names) if unknown else []


@lru_cache(maxsize=64)
def plain_patterns(source: Source) -> dict[str, str]:
    """Return the columns of numbers and times, each with the pattern of a plain value."""
    return {
        name: _PLAIN_NUMBER if kind.is_numeric() else _PLAIN_TIME
        for name, kind in source.types.items()
        if kind.is_numeric() or kind in (pl.Date, pl.Datetime)
    }


def plain_points(rows: pa.Table, name: str, pattern: str) -> int | None:
    """Return how many of a column's values have a decimal point, or None if any is not plain."""
    cells = rows[name]
    if known := _notes(rows, name).get(_POINTS):
        return len(cells) - cells.null_count if known == b"all" else 0
    return _plain_points(cells, cells.unique(), pattern)


def _plain_points(cells: pa.Array, distinct: pa.Array, pattern: str) -> int | None:
    if pc.match_substring_regex(distinct, pattern).false_count:
        return None
    has_points = pattern == _PLAIN_NUMBER and pc.match_substring(distinct, ".").true_count
    return pc.sum(pc.match_substring(cells, ".")).as_py() if has_points else 0


def _notes(rows: pa.Table, name: str) -> Mapping[bytes, bytes]:
    return rows.field(name).metadata or {}


def _odd(distinct: Iterable[pa.Array], names: Set[str]) -> list[str]:
    cells = pa.concat_arrays(list(distinct))
    is_near = pc.match_substring_regex(pc.ascii_lower(cells), _any_word(frozenset(names)))
    near = cells.filter(is_near).to_pylist()
    return [cell for cell in near if cell.strip().lower() in names or is_label(cell)]


@lru_cache(maxsize=64)
def _any_word(names: frozenset[str]) -> str:
    """Return a pattern that finds any of some names, or the stem of a label."""
    return "|".join("".join(rf"\x{{{ord(c):x}}}" for c in word) for word in (*names, *STEMS))
