"""The reader for Avro: container files, and single messages."""

import json
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import islice
from typing import Any

import pyarrow as pa

from lakehouse.errors import one_line
from lakehouse.sources.chunk import TYPED
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.records import Record, all_columns
from lakehouse.sources.formats.rows import STRING, Reading, with_constants, with_line_numbers
from lakehouse.sources.formats.unpacking import Member

_CHUNK_ROWS = 20_000


def read_avro(member: Member, reading: Reading) -> Iterator[pa.Table]:
    """Yield a file's records as chunks of text. It has no lines, so they count from 1."""
    reading.learn(format="avro")
    with member.on_disk() as path, path.open("rb") as file:
        yield from reading.spool(_chunks(_records(file), reading))


def _records(file: Any) -> Iterator[Record]:
    import fastavro

    try:
        for record in fastavro.reader(file):
            if not isinstance(record, dict):
                raise ValueError("its values are not records")
            yield record
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each codec has its own
        raise UnreadableError(f"it is truncated or not Avro ({one_line(error)})") from error


def _chunks(records: Iterator[Record], reading: Reading) -> Iterator[pa.Table]:
    line, names = 1, reading.names
    while some := list(islice(records, _CHUNK_ROWS)):
        found = all_columns(some, names)
        if names.source.columns and not names.named_by(found):
            raise names.not_found(found, "")
        # A field of a record that is always null is empty, not missing.
        inside = (n for n in names.exact if n.partition(".")[0] in found and n not in found)
        found |= dict.fromkeys(inside, pa.nulls(len(some), STRING))
        columns = reading.columns(list(found))
        mark = pa.scalar(reading.typed_mark(columns, has_typed_text=True), STRING)
        rows = with_line_numbers(pa.table(list(found.values()), columns), line)
        yield with_constants(rows, {TYPED: mark})
        line += len(some)


def parsed_schema(texts: list[str]) -> Any:
    """Parse a schema, which comes after those that it refers to."""
    from fastavro import parse_schema

    named: dict[str, Any] = {}
    return [parse_schema(json.loads(text), named) for text in texts][-1]


def avro_decoder(writer: list[str], reader: list[str] | None) -> Callable[[bytes], Any]:
    """Return a function that decodes a message. `reader` gives defaults and newer names."""
    from fastavro import schemaless_reader

    written, wanted = parsed_schema(writer), parsed_schema(reader) if reader else None

    def decode(value: bytes) -> Any:
        record = schemaless_reader(stream := BytesIO(value), written, wanted)
        if stream.tell() < len(value):
            raise ValueError("it has bytes left over")
        return record

    return decode
