"""The values that a column's type allows, where Pandera's `validate` does not check them."""

from enum import Enum, Flag
from typing import Any, Literal, get_args, get_origin

from pandera.dtypes import Category

from lakehouse.contracts.nested import Path, annotation_at


def choices_of(schema: Any, path: Path, column: Any) -> list[object] | None:
    """Return the values of a `Category`, or of a `Literal` or an enum that is not of text.

    Those of text are a Polars `Enum`, and are checked by casting to it. A model's annotations are
    read too, since Pandera keeps only their plain type.
    """
    for kind in (column.dtype, annotation_at(schema, path)):
        if isinstance(kind, Category) and kind.categories is not None:
            return sorted(kind.categories, key=str)
        if get_origin(kind) is Literal:
            values = list(get_args(kind))
        elif isinstance(kind, type) and issubclass(kind, Enum) and not issubclass(kind, Flag):
            values = [member.value for member in kind]
        else:
            continue
        values = [v.value if isinstance(v, Enum) else v for v in values if v is not None]
        if not all(isinstance(value, str) for value in values):
            return values
    return None
