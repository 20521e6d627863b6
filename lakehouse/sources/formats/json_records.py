"""The reader for JSON Lines and JSON documents. Nested fields become columns like `customer.id`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import ijson
import polars as pl

from lakehouse.errors import one_line
from lakehouse.sources.formats import limits
from lakehouse.sources.formats.limits import MIB, UnreadableError
from lakehouse.sources.formats.naming import LINE, Names
from lakehouse.sources.formats.rows import Reading, Row, as_text, chunks, rejected, typed_number
from lakehouse.sources.formats.text import decoded, has_bad_bytes, utf8, whole_lines
from lakehouse.sources.formats.unpacking import Member

_STRING_OR_CONSTANT = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|NaN|-?Infinity')


class InvalidRecordError(ValueError):
    """A record that cannot become a row. The message is the reason for its quarantine."""


class _Number(str):
    """A number, kept as it was written."""

    __slots__ = ()


def read_json(member: Member, reading: Reading) -> Iterator[pl.DataFrame]:
    """Find a file's records, and yield them as chunks of text."""
    names = reading.names
    blocks = utf8(member.blocks, names.source.encoding)
    first, second = next(blocks, b""), next(blocks, b"")
    if not second and (b"NaN" in first or b"Infinity" in first):  # as Python writes them
        first = _STRING_OR_CONSTANT.sub(lambda found: found[1] or b'"%s"' % found[0], first)
    blocks = chain([first, second], blocks)
    is_lines = member.extension != "json" and not first.lstrip().startswith((b"[", b"{\n", b"{\r"))
    path = names.source.records
    rows: Iterator[Row | None]
    if path is not None:
        rows = _document(blocks, _declared_path(first, path), names)
    elif is_lines or not first.strip():
        rows = _lines(whole_lines(blocks), names)
    else:
        prefix = _find_path(first, names)
        if prefix not in ("", "item"):
            reading.notes.append(f"its records were taken from {prefix.removesuffix('.item')}")
        is_flat = prefix == "" and first.lstrip().partition(b"\n")[0].rstrip().endswith(b"}")
        rows = _lines(whole_lines(blocks), names) if is_flat else _document(blocks, prefix, names)
    found: dict[str, None] = {}
    for frame in chunks(rows):
        found |= dict.fromkeys(name for name in frame.columns if not name.startswith("_"))
        if not found:
            raise UnreadableError("it has no JSON object that can be read")
        yield frame
    if found and names.source.columns and not names.matches(found):
        raise names.not_found(found, " or records=")


def _lines(blocks: Iterator[bytes], names: Names) -> Iterator[Row | None]:
    decoder = json.JSONDecoder(
        parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_object
    )
    lines = (line for block in blocks for line in decoded(block).split("\n")[:-1])
    for number, line in enumerate(lines, start=1):
        text = line.strip().lstrip("\ufeff")
        try:
            if has_bad_bytes(text):
                raise InvalidRecordError("has bytes that are not UTF-8")
            yield _row(number, decoder.decode(text.removesuffix(",")), names) if text else None
        except InvalidRecordError as problem:
            yield rejected(number, str(problem), line)
        except ValueError:
            yield rejected(number, "is not valid JSON", line)
        except RecursionError:
            limits.check_nesting(limits.MAX_NESTING + 1)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise InvalidRecordError("has a key twice")
    return record


def _document(blocks: Iterator[bytes], prefix: str, names: Names) -> Iterator[Row]:
    """Yield a document's records as rows. It has no useful lines, so they count from 1."""
    records = ijson.sendable_list()
    parser = ijson.items_coro(records, prefix, multiple_values=True, map_type=_Record)
    pieces = (block[n : n + MIB] for block in blocks for n in range(0, len(block), MIB))
    number = since_record = 0
    try:
        for piece in chain(pieces, [b""]):
            parser.send(piece) if piece else parser.close()
            since_record = 0 if records else since_record + len(piece)
            limits.check_row_size(since_record)
            for record in records:
                number += 1
                try:
                    yield _row(number, record, names)
                except InvalidRecordError as problem:
                    yield rejected(number, str(problem), json.dumps(record, default=str))
            records.clear()
    except (ijson.JSONError, UnicodeError, ArithmeticError) as error:
        detail = one_line(error).split("   ")[0][:80]
        message = f"it is truncated or not valid JSON ({detail}). Send it again"
        raise UnreadableError(message) from error


class _Record(dict[str, Any]):
    """A JSON object that notices a repeated key."""

    has_repeats = False

    def __setitem__(self, key: str, value: Any) -> None:
        self.has_repeats |= key in self
        super().__setitem__(key, value)


def _row(line: int, record: object, names: Names) -> Row:
    if not isinstance(record, dict):
        _json_text(record, 1)
        raise InvalidRecordError("is not a JSON object")
    row: Row = {}
    for given, value in _fields(record, "", names, 1):
        name = names.column(given)
        if row.get(name) is not None and value is not None:
            raise InvalidRecordError(f"has two keys for the column {name}")
        if value and not value.isascii():
            try:
                value.encode()
            except UnicodeError:
                raise InvalidRecordError("has half of a character") from None
        row[name] = value or row.get(name)
    row[LINE] = line
    return row


def _fields(
    record: dict[str, Any], prefix: str, names: Names, depth: int
) -> Iterator[tuple[str, str | None]]:
    limits.check_nesting(depth)
    if getattr(record, "has_repeats", False):
        raise InvalidRecordError("has a key twice")
    for key, value in record.items():
        name = prefix + key
        if isinstance(value, dict) and value and not names.declared(name):
            yield from _fields(value, f"{name}.", names, depth + 1)
        elif isinstance(value, dict | list):
            yield name, _json_text(value, depth + 1)
        elif isinstance(value, _Number | Decimal):
            yield name, typed_number(str(value), names)
        else:
            yield name, as_text(value)


def _json_text(value: object, depth: int) -> str:
    """Write a nested value back as JSON, with its numbers as they were delivered."""
    if isinstance(value, dict | list):
        limits.check_nesting(depth)
    if isinstance(value, dict):
        pairs = (f"{_json_text(k, depth)}: {_json_text(v, depth + 1)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_json_text(item, depth + 1) for item in value)}]"
    is_number = isinstance(value, _Number | Decimal)
    return str(value) if is_number else json.dumps(value, ensure_ascii=False)


def _events(head: bytes) -> Iterator[tuple[str, str, Any]]:
    """Yield the parser's events for the start of a document. Errors are left to the full read."""
    with suppress(ijson.JSONError, UnicodeError, ArithmeticError):
        depth = 0
        for prefix, event, value in ijson.parse(head, multiple_values=True, buf_size=1024):
            depth += event.startswith("start_") - event.startswith("end_")
            limits.check_nesting(depth)
            yield prefix, event, value


def _declared_path(head: bytes, path: str) -> str:
    kind = next((event for prefix, event, _ in _events(head) if prefix == path), None)
    if kind not in ("start_array", "start_map") and head.strip():
        raise UnreadableError(f"it has no records at {path!r}. Fix records=")
    return path if kind == "start_map" else f"{path}.item".lstrip(".")


def _find_path(head: bytes, names: Names) -> str:
    """Return the path of the objects that have the most declared columns, or else fields."""
    fields: dict[str, set[str]] = defaultdict(set)
    lists = set()
    for prefix, event, _ in _events(head[:MIB]):
        if event == "start_array":
            lists.add(f"{prefix}.item".lstrip("."))
        elif not event.startswith(("end_", "map_key")):
            owners = (path for path in lists if prefix.startswith(f"{path}."))
            owner = max(owners, key=len, default="")
            fields[owner].add(prefix.removeprefix(owner).lstrip("."))
    score = names.matches if names.source.columns else len
    scores = {path: score(found - {""}) for path, found in fields.items()}
    best = [path for path in scores if scores[path] == max(scores.values()) > 0]
    if len(best) > 1:
        choices = " or ".join(repr(path.removesuffix(".item")) for path in best)
        raise UnreadableError(f"its records could be at {choices}. Set records=")
    is_empty = len(lists) == 1 or not any(found - {""} for found in fields.values())
    return best[0] if best else min(lists, default="") if is_empty else ""
