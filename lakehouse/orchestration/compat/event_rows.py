"""Asset and check events as light values, and as the rows that Dagster's event log holds.

Dagster takes longer to make and serialize an event than a build takes to write a small partition.
A backfill's events are nearly all alike, so Dagster packs the first of each kind, and the rest fill
their own values into that. Dagster must go on reading these names, since it stores them.
"""

import logging
import math
import time
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.events import StepMaterializationData
from dagster._serdes import pack_value, serialize_value
from msgspec import json

MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION.value
EVALUATION = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value

_STORED_AS: dict[type, tuple[str, str]] = {
    bool: ("BoolMetadataEntryData", "value"),
    int: ("IntMetadataEntryData", "value"),
    float: ("FloatMetadataEntryData", "value"),
    str: ("TextMetadataEntryData", "text"),
}
_ENTRY = {"__class__": "EventMetadataEntry", "description": None}
_TARGET = "AssetCheckEvaluationTargetMaterializationData"

_as_text = lru_cache(maxsize=1024)(dg.AssetKey.to_string)


class Target(NamedTuple):
    """The stored materialization that a check evaluation points at."""

    storage_id: int
    run_id: str
    timestamp: float


class Materialization(NamedTuple):
    """What an `AssetMaterialization` is made from."""

    asset: dg.AssetKey
    partition: str | None
    metadata: Mapping[str, Any]
    tags: Mapping[str, str]

    def to_dagster(self) -> dg.AssetMaterialization:
        return dg.AssetMaterialization(self.asset, None, self.metadata, self.partition, self.tags)


class Evaluation(NamedTuple):
    """What an `AssetCheckEvaluation` is made from."""

    asset: dg.AssetKey
    partition: str | None
    check: str
    target: Target | None
    passed: bool
    severity: dg.AssetCheckSeverity
    description: str | None
    metadata: Mapping[str, Any]

    def to_dagster(self) -> dg.AssetCheckEvaluation:
        target = self.target and AssetCheckEvaluationTargetMaterializationData(
            **self.target._asdict()
        )
        return dg.AssetCheckEvaluation(
            self.asset,
            self.check,
            self.passed,
            self.metadata,
            target,
            self.severity,
            self.description,
            blocking=False,  # the run decides for itself which verdicts fail it
            partition=self.partition,
        )


class EventRow(NamedTuple):
    """A serialized event, with the values by which the log indexes it."""

    run_id: str
    step_key: str | None
    json: str
    type: str
    timestamp: float
    asset: str
    partition: str | None
    tags: Mapping[str, str] = {}
    check: str | None = None  # this and the rest are an evaluation's
    passed: bool = False
    target_id: int | None = None


def row_of(entry: dg.EventLogEntry) -> EventRow:
    """Return the row for any asset or check event that Dagster has made."""
    event = entry.get_dagster_event()
    data: Any = event.event_specific_data
    if event.is_step_materialization:
        data = data.materialization
    row = EventRow(
        entry.run_id,
        event.step_key,
        serialize_value(entry),
        event.event_type_value,
        entry.timestamp,
        _as_text(data.asset_key),
        getattr(data, "partition", None),
    )
    if row.type == EVALUATION:
        target = data.target_materialization_data
        target_id = target.storage_id if target else None
        return row._replace(check=data.check_name, passed=data.passed, target_id=target_id)
    return row._replace(tags=data.tags or {}) if row.type == MATERIALIZATION else row


class StepEvents:
    """Makes the log's entries, or their rows, for the events of one running op."""

    def __init__(self, context: dg.OpExecutionContext) -> None:
        self._run_id, self._job = context.run_id, context.job_name
        step = context.get_step_execution_context().step
        self._handle, self._step_key = step.handle, step.key
        self._packed: dict[Hashable, Any] = {}

    def entry(self, event: Materialization | Evaluation) -> dg.EventLogEntry:
        made: Any = event.to_dagster()
        kind = MATERIALIZATION if isinstance(event, Materialization) else EVALUATION
        data = StepMaterializationData(made) if kind == MATERIALIZATION else made
        key = self._step_key
        wrapped = dg.DagsterEvent(
            kind, self._job, self._handle, event_specific_data=data, step_key=key
        )
        return dg.EventLogEntry(  # type: ignore[no-untyped-call]
            None, logging.DEBUG, "", self._run_id, time.time(), key, self._job, wrapped
        )

    def row(self, event: Materialization | Evaluation) -> EventRow:
        """Return what `row_of` would for the event's entry, in a tenth of the time."""
        if (values := _packed_values(event.metadata)) is None:
            return row_of(self.entry(event))
        kind = (event.asset, event.severity) if isinstance(event, Evaluation) else event.asset
        if kind not in self._packed:
            self._packed[kind] = pack_value(self.entry(event))
        packed = self._packed[kind]
        packed["timestamp"] = at = time.time()
        own = packed["dagster_event"]["event_specific_data"]
        indexed: tuple[Any, ...]  # the row's fields from `tags` on
        if isinstance(event, Materialization):
            entries = [_ENTRY | {"label": name, "entry_data": v} for name, v in values.items()]
            own["materialization"].update(
                partition=event.partition, tags=event.tags, metadata_entries=entries
            )
            type_, indexed = MATERIALIZATION, (event.tags,)
        else:
            target = event.target
            own.update(
                partition=event.partition,
                check_name=event.check,
                success=event.passed,
                description=event.description,
                metadata=values,
                target_materialization_data=target and {"__class__": _TARGET, **target._asdict()},
            )
            type_ = EVALUATION
            indexed = {}, event.check, event.passed, target and target.storage_id
        text, asset = json.encode(packed).decode(), _as_text(event.asset)
        return EventRow(
            self._run_id, self._step_key, text, type_, at, asset, event.partition, *indexed
        )


def _packed_values(metadata: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return metadata's values as Dagster stores them, or None unless all are plain JSON."""
    packed = {}
    for name, value in metadata.items():
        stored = _STORED_AS.get(type(value))
        if not stored or (type(value) is float and not math.isfinite(value)):
            return None
        packed[name] = {"__class__": stored[0], stored[1]: value}
    return packed
