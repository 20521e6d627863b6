"""Guessing the type of a list, so that a drafted table can unnest it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from lakehouse.sources.parsing.json_values import Number

# Takes plain values' text, and whether they are numbers.
Plain = Callable[[pl.Series, bool], pl.DataType]

_MAX_FIELDS = 200  # beyond which an object's keys are likely to be data
_MAX_DEPTH = 20
_MAX_PRECISION = 38
_PLAIN: dict[Callable[[pa.DataType], bool], pl.DataType] = {
    pa.types.is_uint64: pl.Decimal(20, 0),
    pa.types.is_integer: pl.Int64(),
    pa.types.is_floating: pl.Float64(),
    pa.types.is_boolean: pl.Boolean(),
    pa.types.is_date: pl.Date(),
    pa.types.is_timestamp: pl.Datetime(),
    pa.types.is_null: pl.Null(),
}


def type_of(values: Iterable[Any], plain: Plain, depth: int = 0) -> pl.DataType:
    """Return the type of some JSON values. Null stands for one that no value shows."""
    given = [value for value in values if value is not None]
    forms = set(map(type, given))
    if len(forms) != 1 or depth > _MAX_DEPTH:
        return pl.String() if forms else pl.Null()
    if list in forms:
        return pl.List(type_of((item for each in given for item in each), plain, depth + 1))
    if dict in forms:
        names = dict.fromkeys(name for each in given for name in each)
        if len(names) > _MAX_FIELDS:
            return pl.String()
        return _struct({n: type_of((v.get(n) for v in given), plain, depth + 1) for n in names})
    if bool in forms:
        return pl.Boolean()
    return plain(pl.Series(given, dtype=pl.String), Number in forms)


def stated_types(path: Path) -> dict[str, pl.DataType]:
    """Return a Parquet file's types, with its structs' fields as columns. A zip states none."""
    import pyarrow.parquet as pq

    try:
        columns = [(field.name, field.type) for field in pq.read_schema(path)]
    except pa.ArrowException:
        return {}
    for name, kind in columns:  # which also meets those that it adds
        if pa.types.is_struct(kind):
            columns += [(f"{name}.{field.name}", field.type) for field in kind]
    return {name: _declarable(kind) for name, kind in columns}


def _declarable(kind: pa.DataType) -> pl.DataType:
    """Return a type with text in place of what no table can hold."""
    if pa.types.is_map(kind):
        return pl.Map(pl.String(), _declarable(kind.item_type))
    if pa.types.is_struct(kind):
        return _struct({field.name: _declarable(field.type) for field in kind})
    if kind.num_fields:
        return pl.List(_declarable(kind.field(0).type))
    if pa.types.is_decimal(kind) and kind.precision <= _MAX_PRECISION:
        return pl.Decimal(kind.precision, kind.scale)
    return next((own for is_so, own in _PLAIN.items() if is_so(kind)), pl.String())


def common_type(kinds: Sequence[Any]) -> pl.DataType:
    """Return a type that holds the values of each of some types."""
    known = [kind for kind in kinds if kind != pl.Null] or [pl.Null()]
    forms = {kind.base_type() for kind in known}
    if forms == {pl.List}:
        return pl.List(common_type([kind.inner for kind in known]))
    if forms == {pl.Map}:
        return pl.Map(pl.String(), common_type([kind.value for kind in known]))
    if forms == {pl.Struct}:
        own = [kind.to_schema() for kind in known]
        names = dict.fromkeys(name for each in own for name in each)
        return _struct({n: common_type([each.get(n, pl.Null()) for each in own]) for n in names})
    if len(set(known)) == 1:
        first: pl.DataType = known[0]
        return first
    if forms <= {pl.Int64, pl.Decimal}:
        return pl.Decimal(38, max(getattr(kind, "scale", 0) for kind in known))
    if forms <= {pl.Int64, pl.Decimal, pl.Float64}:
        return pl.Float64()
    return pl.Datetime() if forms == {pl.Date, pl.Datetime} else pl.String()


def with_nulls_as_text(kind: Any) -> pl.DataType:
    """Return a type with text wherever no value has shown what belongs."""
    if kind == pl.Map:
        return pl.Map(kind.key, with_nulls_as_text(kind.value))
    if kind == pl.List:
        return pl.List(with_nulls_as_text(kind.inner))
    if kind == pl.Struct:
        return pl.Struct({field.name: with_nulls_as_text(field.dtype) for field in kind.fields})
    return pl.String() if kind == pl.Null else kind


def _struct(fields: dict[str, pl.DataType]) -> pl.DataType:
    """Return a struct of these fields, or text if SQL could not tell them apart."""
    are_distinct = len({name.lower() for name in fields if name}) == len(fields)
    return pl.Struct(fields) if fields and are_distinct else pl.String()
