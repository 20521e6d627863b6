"""Which changes to a table's columns keep its promise to those who read it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse.tables.contract import Compatibility
from lakehouse.tables.types import plain_type

_DIGITS: dict[object, int] = {pl.Int8: 3, pl.Int16: 5, pl.Int32: 10, pl.Int64: 19}


@dataclass(frozen=True)
class Field:
    """What a reader relies on in one column."""

    type: pl.DataType
    required: bool | None = False  # None if that is not known
    unit: str | None = None


Shape = Mapping[str, Field]


def breaking_changes(old: Shape, new: Shape, rule: Compatibility | None) -> list[str]:
    """Describe each column whose change breaks a compatibility rule.

    Backward means that old rows and queries fit the new columns. Forward means that new rows fit
    the old ones.
    """
    if rule is None:
        return []
    faults = {name: _faults(old.get(name), new.get(name), rule) for name in {**old, **new}}
    return [f"{name} {first}" for name, each in faults.items() if (first := next(each, None))]


def _faults(old: Field | None, new: Field | None, rule: Compatibility) -> Iterator[str]:
    backward, forward = rule != "forward", rule != "backward"
    if old is None:
        if backward and new and new.required:
            yield "is new, and not nullable"
    elif new is None:
        if backward or old.required:
            yield "is gone"
    else:
        if old.unit and old.unit != new.unit:
            yield f"was in {old.unit}, and " + (f"is in {new.unit}" if new.unit else "has no unit")
        fits_backward = not backward or _holds(new.type, old.type)
        if not fits_backward or (forward and not _holds(old.type, new.type)):
            yield f"was {plain_type(old.type)}, and is {plain_type(new.type)}"
        if backward and new.required and old.required is False:
            yield "is no longer nullable"
        if forward and old.required and not new.required:
            yield "has become nullable"


def _holds(wide: Any, narrow: Any) -> bool:
    """Return whether every value of `narrow` is exactly a value of `wide`."""
    if isinstance(wide, pl.List) and isinstance(narrow, pl.List):
        return _holds(wide.inner, narrow.inner)
    if isinstance(wide, pl.Map) and isinstance(narrow, pl.Map):
        return _holds(wide.key, narrow.key) and _holds(wide.value, narrow.value)
    if isinstance(wide, pl.Struct) and isinstance(narrow, pl.Struct):
        ours = wide.to_schema()
        return all(f.name in ours and _holds(ours[f.name], f.dtype) for f in narrow.fields)
    if isinstance(wide, pl.Decimal) and (narrow.is_integer() or narrow.is_decimal()):
        scale = getattr(narrow, "scale", 0)
        whole = _DIGITS.get(type(narrow)) or narrow.precision - scale
        # No type has over 38 digits, so one that has them all may trade a few for more places.
        needed = min(whole, 28) if wide.precision == 38 else whole
        return bool(wide.scale >= scale and wide.precision - wide.scale >= needed)
    if narrow.is_integer() and (wide.is_integer() or wide == pl.Float64):
        return _DIGITS.get(type(wide), 15) >= _DIGITS[type(narrow)]
    return bool(wide == narrow or (wide, narrow) == (pl.Float64, pl.Float32))
