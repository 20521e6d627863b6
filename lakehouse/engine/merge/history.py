"""Folding a dimension's changes into what was true when, and what was known when."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import pairwise

import polars as pl

from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.storage.records import Delivery
from lakehouse.tables.types import INSTANT

_PRECEDENCE = ["_event", "_version", "_rank", "_line"]


def changes_of(
    table: CompiledModel,
    rows: pl.DataFrame,
    readable: Sequence[Delivery],
    filled: Collection[str],
    current: pl.DataFrame,
) -> pl.DataFrame:
    """Return the valid changes among a ledger's rows, which must be all the rows of their keys.

    Each was believed from `_known` until `_retracted`. New bytes under its delivery's name
    retract it. `filled` names the deliveries that have rows of any key. `current` has the open
    periods that earlier snapshots left, if these rows are only of later ones.
    """
    history = table.declared.history
    assert history is not None
    retracted = {a.key: b.known_at for a, b in pairwise(readable) if a.name == b.name}
    deliveries = pl.DataFrame(
        [
            (d.key, rank, d.arrived_at, d.known_at, d.revision > 1, retracted.get(d.key))
            for rank, d in enumerate(readable)
        ],
        schema={
            "_delivery": pl.String,
            "_rank": pl.Int64,
            "_arrived": INSTANT,
            "_delivered": INSTANT,
            "_replaces": pl.Boolean,
            "_retracted": INSTANT,
        },
        orient="row",
    )
    changes = rows.filter(pl.col("_reason").is_null())
    if history.snapshots:
        snapshots = deliveries.filter(pl.col("_delivery").is_in(list(filled)))
        changes = pl.concat([changes, _absences(table, rows, current, snapshots)], how="diagonal")
    known = pl.coalesce("_known", "_delivered")
    changes = changes.join(deliveries, on="_delivery").with_columns(
        _known=pl.when("_replaces").then(pl.max_horizontal(known, "_delivered")).otherwise(known)
    )
    earlier = current.select(*table.schema_columns, _event="valid_from", _deleted=False)
    return pl.concat([changes, earlier], how="diagonal") if current.height else changes


def valid_periods(table: CompiledModel, changes: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each period in which a key's values did not change, by all known now."""
    key = list(table.declared.key)
    standing = (
        changes.filter(pl.col("_retracted").is_null())
        .sort(*key, *_PRECEDENCE)
        .unique([*key, "_event"], keep="last", maintain_order=True)
    )
    return (
        _without_repeats(table, standing)
        .with_columns(valid_from="_event", valid_to=pl.col("_event").shift(-1).over(key))
        .filter(~pl.col("_deleted"))
        .with_columns(is_current=pl.col("valid_to").is_null())
        .select(list(table.columns))
    )


def timeline(table: CompiledModel, changes: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each time that what was known of a key changed.

    `known_from` is the later of when a change took effect and when it was delivered. A change
    effective on 1 March and delivered on 5 March is visible from 5 March.

    A deleted key has a row of nulls, so an ASOF join cannot reach past the delete.
    """
    key = list(table.declared.key)
    changes = changes.sort(_PRECEDENCE).with_row_index("_precedence")
    changes = changes.with_columns(known_from=pl.max_horizontal("_event", "_known"))
    retractions = changes["_retracted"].drop_nulls().unique().sort()
    bounds: list[datetime | None] = [None, *retractions, None]
    # Between two retractions, knowledge only grows.
    stretches = [_growing(changes, key, start, end) for start, end in pairwise(bounds)]
    rows = pl.concat(stretches).sort(*key, "known_from")
    return _without_repeats(table, rows).select(list(table.timeline_columns))


def _growing(
    changes: pl.DataFrame, key: list[str], start: datetime | None, end: datetime | None
) -> pl.DataFrame:
    if start is not None:
        believed = changes.filter(pl.col("_retracted").is_null() | (pl.col("_retracted") > start))
        blank = changes.filter(_retracted=start).with_columns(
            known_from=pl.lit(start, INSTANT), _deleted=True, _precedence=pl.lit(-1)
        )
        changes = pl.concat([blank, believed], how="vertical_relaxed")
        changes = changes.with_columns(pl.col("known_from").clip(lower_bound=start))
    if end is not None:
        changes = changes.filter(pl.col("known_from") < end)
    return (
        changes.sort(*key, "known_from", "_precedence")
        .filter(pl.col("_precedence") == pl.col("_precedence").cum_max().over(key))
        .unique([*key, "known_from"], keep="last", maintain_order=True)
        .drop("_precedence")
    )


def _absences(
    table: CompiledModel, rows: pl.DataFrame, current: pl.DataFrame, snapshots: pl.DataFrame
) -> pl.DataFrame:
    """Return a delete for each key that a snapshot lacks. An invalid row counts as having it."""
    key = list(table.declared.key)
    return (
        pl.concat([rows.select(key), current.select(key)])
        .drop_nulls()
        .unique()
        .join(snapshots.select("_delivery", _event="_arrived"), how="cross")
        .join(rows, on=[*key, "_delivery"], how="anti")
        .with_columns(_deleted=True)
    )


def _without_repeats(table: CompiledModel, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop each row that says what the one before it said, and deletes of what never was."""
    key = list(table.declared.key)
    values = [name for name in table.schema_columns if name not in key]
    rows = rows.with_columns(pl.when(~pl.col("_deleted")).then(name).alias(name) for name in values)
    first = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in key)
    differs = pl.any_horizontal(
        pl.col(n).ne_missing(pl.col(n).shift()) for n in [*values, "_deleted"]
    )
    return rows.filter(pl.when(first).then(~pl.col("_deleted")).otherwise(differs))
