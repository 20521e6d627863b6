"""What follows from a table's columns where its declaration is silent."""

from collections.abc import Mapping
from copy import copy

import pandera.polars as pa
import polars as pl

from lakehouse.tables.partitioning import GRAINS, Grain
from lakehouse.tables.types import Columns


def grain_of(columns: Mapping[str, object]) -> Grain | None:
    """Return the grain that a date or time column is named for: the day, or else the finest."""
    for grain in ("day", *GRAINS):
        kind = columns.get(grain)
        if kind == pl.Datetime or (kind == pl.Date and grain != "hour"):
            return grain
    return None


def with_types(
    schema: pa.DataFrameSchema, columns: Columns, required: str | None
) -> pa.DataFrameSchema:
    """Return a schema with all these columns in order. Those that it lacked may be null."""
    whole = copy(schema)
    whole.columns = {}
    for name, kind in columns.items():
        column = copy(schema.columns.get(name))
        if column is None:
            column = pa.Column(kind, nullable=name != required, name=name)
        elif column.dtype is None:
            column.dtype = kind
        whole.columns[name] = column
    return whole
