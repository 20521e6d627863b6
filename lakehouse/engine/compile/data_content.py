"""The content of Polars and Arrow values, whose printed forms leave most of it out."""

import io
import pickle
import re
from collections.abc import Callable
from typing import Any

import polars as pl
import polars.selectors as cs

from lakehouse.digests import digest
from lakehouse.hashing import hash_of

ToText = Callable[[object], str]

# Types that a digest covers in full. Others have a zone, a unit, a width or categories besides.
_DIGESTED = (
    *(pl.String, pl.Boolean, pl.Date, pl.Decimal, pl.Float32, pl.Float64),
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
)
_IS_IN_VALUES = re.compile(r'(?<="List":\[)[\d,]+(?=\]\}\}\}\],"function":\{"Boolean":\{"IsIn")')
_PYTHON_FUNCTION = re.compile(r"\[80,76,80,89,70,78,([\d,]+)\]")  # Polars marks one with PLPYFN
_NOT_FINITE = re.compile(r'"Float\d*":null')  # JSON has one word for NaN and both infinities


def data_content(value: Any, to_text: ToText) -> str | None:
    """Return text for a Polars or Arrow value, or None for any other."""
    if isinstance(value, pl.DataType):
        return repr(value)
    if isinstance(value, pl.Expr):
        return _expression(value, to_text)
    if isinstance(value, pl.DataFrame | pl.LazyFrame | pl.Series):
        frame = (value.to_frame() if isinstance(value, pl.Series) else value).lazy().collect()
        if frame.height and all(isinstance(kind, _DIGESTED) for kind in frame.dtypes):
            return digest(frame.with_row_index("_position"))
        # Python's times stop at microseconds, so their physical values go in too.
        times = frame.select(cs.temporal().to_physical()).rows()
        return hash_of(to_text([dict(frame.schema), frame.rows(), times]))
    if type(value).__module__.startswith("pyarrow.") and hasattr(value, "to_pylist"):
        types = value.schema.types if hasattr(value, "schema") else [value.type]
        names = getattr(value, "column_names", None)
        return hash_of(names, list(map(str, types)), to_text(value.to_pylist()))
    return None


def _expression(value: pl.Expr, to_text: ToText) -> str:
    text = _IS_IN_VALUES.sub(_in_order, value.meta.serialize(format="json"))
    # Polars pickles a function by its name, which would miss a change to its code.
    text = _PYTHON_FUNCTION.sub(lambda found: to_text(_function(found[1])), text)
    return hash_of(text, *([str(value)] if _NOT_FINITE.search(text) else []))


def _in_order(found: re.Match[str]) -> str:
    """Sort the values of an `is_in`, since those of a set come in another order in each process."""
    values = pl.read_ipc_stream(io.BytesIO(_bytes(found[0]))).to_series()
    if values.dtype.is_integer() or values.dtype.is_nested():  # their order is fixed already
        return found[0]
    return hash_of(repr(values.dtype), digest(values.to_frame()))


def _function(numbers: str) -> object:
    """Return the settings and the function of a Polars UDF. This process has just pickled it."""
    settings, mark, pickled = _bytes(numbers).partition(pickle.PROTO + b"\x05")
    return settings, pickle.loads(mark + pickled)


def _bytes(numbers: str) -> bytes:
    return bytes(map(int, numbers.split(",")))
