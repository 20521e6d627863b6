"""What follows from a table's columns where its declaration is silent."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import pandera.polars as pa
import polars as pl
from pandera.engines import polars_engine

from lakehouse.tables.partitioning import GRAINS, Grain
from lakehouse.tables.types import Columns


def grain_of(columns: Mapping[str, object]) -> Grain | None:
    """Return the grain that a date or time column is named for: the day, or else the finest."""
    for grain in ("day", *GRAINS):
        kind = columns.get(grain)
        if kind == pl.Datetime or (kind == pl.Date and grain != "hour"):
            return grain
    return None


def for_pandera(kind: object) -> Any:
    """Return a type as Pandera takes it. It knows no maps, so one is wrapped as it is."""
    if not isinstance(kind, pl.Map):
        return kind
    wrapped = polars_engine.Object()
    object.__setattr__(wrapped, "type", kind)
    return wrapped


def with_types(
    schema: pa.DataFrameSchema, columns: Columns, required: str | None
) -> pa.DataFrameSchema:
    """Return a schema with all these columns in order. Those that it lacked may be null."""
    whole = copy(schema)
    whole.columns = {}
    for name, kind in columns.items():
        column = copy(schema.columns.get(name))
        if column is None:
            column = pa.Column(for_pandera(kind), nullable=name != required, name=name)
        elif column.dtype is None:
            column.dtype = for_pandera(kind)
        whole.columns[name] = column
    return whole
