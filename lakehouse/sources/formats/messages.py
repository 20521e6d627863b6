"""Decoding a log's messages into records. One that is broken leaves the others alone."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import msgspec

from lakehouse.errors import one_line
from lakehouse.sources.formats import debezium
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.records import Record
from lakehouse.sources.parsing.json_values import DECODER, Number, json_text

DECLARED = "declared"  # the id of a schema that came from a file
HEADER_BYTES = 5  # a zero, and a schema's id in a registry

_JSON = msgspec.json.Decoder(float_hook=Number)
_NO_FIELDS: Record = {}


class StoredSchema(msgspec.Struct, frozen=True):
    """A schema as a delivery keeps it, so that reading it again needs no registry or file."""

    kind: Literal["avro", "protobuf", "json"]
    texts: list[str] = []  # for Avro, after those that it refers to. For Protobuf, compiled
    message: str | None = None


@dataclass
class Decoded:
    """Some messages' records. A tombstone and a broken message have one with no fields."""

    records: list[Record]
    problems: dict[int, str] = field(default_factory=dict)  # by position
    changes: dict[int, debezium.Change] = field(default_factory=dict)


class MessageDecoder:
    """Decodes one delivery's messages, with the schemas that it has by id."""

    def __init__(self, names: Names, schemas: Mapping[str, StoredSchema]) -> None:
        self._names, self._schemas = names, schemas
        self._decoder, self._encodings = cache(self._decoder_for), cache(self._encodings_for)

    def decode(self, values: Sequence[bytes | None], ids: Sequence[str | None]) -> Decoded:
        """Decode some messages. Each has the id of its schema, or None if it is plain JSON."""
        found = self._all_as_json(values) if not any(ids) else None
        found = found or self._one_by_one(values, ids)
        if self._may_have_envelopes(found.records):
            self._open_envelopes(found, ids)
        return found

    def _may_have_envelopes(self, records: list[Record]) -> bool:
        """Return whether to look for Debezium's envelope, whose fields a source may declare."""
        source = self._names.source
        declares_fields = self._names.named_by(["op", "after", "payload"])
        if not source.kafka or (declares_fields and source.format != "debezium"):
            return False
        return not set().union(*records).isdisjoint(["op", "payload"])

    def _all_as_json(self, values: Sequence[Any]) -> Decoded | None:
        """Take the quick way, which works if every message is an object."""
        try:
            records = list(map(_JSON.decode, values))
        except (TypeError, ValueError, RecursionError):
            return None
        return Decoded(records) if {*map(type, records)} <= {dict} else None

    def _one_by_one(self, values: Sequence[bytes | None], ids: Sequence[str | None]) -> Decoded:
        found = Decoded([_NO_FIELDS] * len(values))
        for n, (value, id_) in enumerate(zip(values, ids, strict=True)):
            try:
                record = _NO_FIELDS if value is None else self._decoder(id_)(value)
                if not isinstance(record, dict):
                    raise ValueError("it is not an object")
                found.records[n] = record
            except MemoryError:
                raise
            except Exception as error:  # each library has its own
                schema = StoredSchema("json") if id_ is None else self._schemas.get(id_)
                problem = f"is not valid {_NAMES[schema.kind]}" if schema else one_line(error)
                found.problems[n] = problem
        return found

    def _decoder_for(self, id_: str | None) -> Callable[[bytes], Any]:
        if id_ is None:
            return _from_json
        if (schema := self._schemas.get(id_)) is None:
            raise ValueError(
                f"has the schema {id_}, which the registry lacks" if id_ else "has no schema's id"
            )
        decode: Callable[[bytes], Any] = _from_json
        is_framed = id_ != DECLARED
        if schema.kind == "avro":
            from lakehouse.sources.formats.avro import avro_decoder

            wanted = self._schemas.get(DECLARED) if is_framed else None
            decode = avro_decoder(schema.texts, wanted.texts if wanted else None)
        elif schema.kind == "protobuf":
            from lakehouse.sources.formats.protobuf import protobuf_decoder

            decode = protobuf_decoder(schema.texts[0], schema.message, is_framed=is_framed)
        return (lambda value: decode(value[HEADER_BYTES:])) if is_framed else decode

    def _encodings_for(self, id_: str | None) -> debezium.Encodings:
        schema = self._schemas.get(id_ or "")
        if schema is None or schema.kind != "avro":
            return {}
        return debezium.encodings_of(json.loads(schema.texts[-1]))

    def _open_envelopes(self, found: Decoded, ids: Sequence[str | None]) -> None:
        for n, record in enumerate(found.records):
            try:
                payload, schema = debezium.without_schema(record)
                if debezium.is_envelope(payload):
                    encodings = debezium.encodings_of(schema) or self._encodings(ids[n])
                    found.changes[n] = debezium.change_of(payload, encodings, self._names)
                    payload = found.changes[n].row
                found.records[n] = payload if isinstance(payload, dict) else _NO_FIELDS
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
                found.records[n] = _NO_FIELDS
                found.problems[n] = f"is a change that cannot be applied: {one_line(error)}"


_NAMES = {"json": "JSON, or not an object", "avro": "Avro for its schema", "protobuf": "Protobuf"}


def _from_json(value: bytes) -> Any:
    try:
        return _JSON.decode(value)
    except msgspec.DecodeError:  # Python's own decoder also takes NaN, and a byte order mark
        record = DECODER.decode(value.decode("utf-8-sig"))
        json_text(record).encode()  # but also half of a character, which cannot be kept
        return record
