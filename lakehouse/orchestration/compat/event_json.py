"""Serializing a backfill's events as Dagster would, in a fifth of the time.

They are nearly all alike. So Dagster packs the first of each kind, and the rest are copies of that
with their own values filled in. Dagster must go on reading these names, since it stores them.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import dagster as dg
from dagster._serdes import pack_value, serialize_value
from msgspec import json

_MOST_KEPT = 10_000  # kinds of event, or values
_PLAIN = (dg.IntMetadataValue, dg.BoolMetadataValue, dg.FloatMetadataValue, dg.TextMetadataValue)
_ENTRY = {"__class__": "EventMetadataEntry", "description": None}

Packed = dict[str, Any]


class EventSerializer:
    """Turns events into the JSON that Dagster's event log holds."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Packed] = {}

    def serialize(self, entry: dg.EventLogEntry) -> str:
        event = entry.get_dagster_event()
        data: Any = event.event_specific_data
        data = data.materialization if event.is_step_materialization else data
        if event.logging_tags or entry.user_message or not _is_plain(data):  # as an op's own have
            return serialize_value(entry)
        name = getattr(data, "check_name", None), getattr(data, "severity", None)
        packed = self._pack(entry, (entry.run_id, entry.step_key, data.asset_key, name))
        own: Packed = packed["dagster_event"]["event_specific_data"]
        values = self._values(data.metadata)
        own = own.get("materialization", own) | {"partition": data.partition}
        if event.is_step_materialization:
            entries = [_ENTRY | {"label": name, "entry_data": v} for name, v in values.items()]
            own |= {"tags": data.tags, "metadata_entries": entries}
            own = packed["dagster_event"]["event_specific_data"] | {"materialization": own}
        else:
            target = data.target_materialization_data
            own |= {"success": data.passed, "blocking": data.blocking, "metadata": values}
            own["target_materialization_data"] = target and self._pack(target, target)
        wrapped = packed["dagster_event"] | {"event_specific_data": own}
        return json.encode(
            packed | {"timestamp": entry.timestamp, "dagster_event": wrapped}
        ).decode()

    def _values(self, metadata: Mapping[str, Any]) -> dict[str, Packed]:
        return {
            name: self._pack(each, (each.__class__, each.value)) for name, each in metadata.items()
        }

    def _pack(self, value: Any, key: Hashable) -> Packed:
        if key not in self._known:
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            self._known[key] = dict(pack_value(value))
        return self._known[key]


def _is_plain(data: object) -> bool:
    """Return whether an event has nothing but what `serialize` fills in."""
    if not isinstance(data, dg.AssetMaterialization | dg.AssetCheckEvaluation) or data.description:
        return False
    values = data.metadata.values()
    floats = (each.value or 0 for each in values if isinstance(each, dg.FloatMetadataValue))
    # JSON has no infinity, though Dagster writes one.
    return all(isinstance(each, _PLAIN) for each in values) and all(map(math.isfinite, floats))
