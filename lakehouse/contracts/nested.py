"""Looking inside lists and structs, and the Pandera schemas that describe a struct."""

from collections.abc import Iterator
from typing import Any, get_args

import pandera.polars as pa
import polars as pl
from pandera.engines.polars_engine import PanderaSchema

Path = tuple[str, ...]  # a column's name, then those of the fields that lead into it


def schemas_in(schema: pa.DataFrameSchema, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield a schema and each one nested in it, with the path to the struct that it describes."""
    yield path, schema
    for name, column in schema.columns.items():
        if isinstance(column.dtype, PanderaSchema):
            yield from schemas_in(column.dtype.schema, (*path, name))


def annotation_at(model: Any, path: Path) -> Any:
    """Return the annotation of a model's field, or the model for no path. None in a schema."""
    for name in path:
        annotation, _ = getattr(model, "__fields__", {}).get(name, (None, None))
        model = getattr(annotation, "raw_annotation", None)
        others = [each for each in get_args(model) if each is not type(None)]
        if len(others) == 1 < len(get_args(model)):  # it is optional
            model = others[0]
    return model


def value_at(path: Path) -> pl.Expr:
    """Return an expression for a column, or for a field inside one."""
    value = pl.col(path[0])
    for name in path[1:]:
        value = value.struct.field(name)
    return value


def is_narrower_than_stored(kind: Any) -> bool:
    """Return whether a type, or one inside it, is an enum or unsigned. The lake has neither."""
    if isinstance(kind, pl.List):
        return is_narrower_than_stored(kind.inner)
    if isinstance(kind, pl.Struct):
        return any(is_narrower_than_stored(field.dtype) for field in kind.fields)
    return isinstance(kind, pl.Enum) or bool(kind.is_unsigned_integer())


def lost_by_cast(given: pl.Series, cast: pl.Series) -> pl.Series:
    """Return a mask of the rows in which a lenient cast turned a value into null, at any depth."""
    before, after = (pl.select(_nulls(pl.lit(s), s.dtype)).to_series() for s in (given, cast))
    return after > before


def _nulls(value: pl.Expr, kind: Any) -> pl.Expr:
    """Count the nulls in each value. A null list or struct counts as one."""
    if isinstance(kind, pl.List):
        inside = value.list.eval(_nulls(pl.element(), kind.inner)).list.sum()
    elif isinstance(kind, pl.Map):
        inside = _nulls(value.map.values(), pl.List(kind.value))
    elif isinstance(kind, pl.Struct):
        inside = pl.sum_horizontal(_nulls(value.struct.field(f.name), f.dtype) for f in kind.fields)
    else:
        return value.is_null().cast(pl.Int64)
    return pl.when(value.is_null()).then(1).otherwise(inside)
