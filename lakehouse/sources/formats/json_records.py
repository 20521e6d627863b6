"""The reader for JSON Lines and JSON documents. Nested fields become columns like `customer.id`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import ijson
import polars as pl
import pyarrow as pa

from lakehouse.errors import one_line
from lakehouse.sources.chunk import LINE, PROBLEM, TYPED
from lakehouse.sources.formats import limits
from lakehouse.sources.formats.limits import MIB, UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.rows import Reading, Row, as_text, chunks, rejected
from lakehouse.sources.formats.text import decoded, has_bad_bytes, storable, utf8, whole_lines
from lakehouse.sources.formats.unpacking import Member
from lakehouse.sources.parsing.json_values import Number, json_text

# Until keys are matched to columns, a field's name is its path, with `_STEP` before each step.
_STEP, _APART = "\x1f", "\x1e"
_STRING_OR_CONSTANT = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|NaN|-?Infinity')


class InvalidRecordError(ValueError):
    """A record that cannot become a row. The message is the reason for its quarantine."""


def read_json(member: Member, reading: Reading) -> Iterator[pa.Table]:
    """Find a file's records, and yield them as chunks of text.

    Keys are matched to columns once all are known, so that a later exact name wins too.
    """
    spool = reading.spool(chunks(_records(member, reading)))
    keys = list({name: None for chunk in spool for name in chunk.column_names if name[0] == _STEP})
    if not keys and any(True for _ in spool):
        raise UnreadableError("it has no JSON object that can be read")

    given = [f"{_name(key)} (nested)" if _is_shadowed(key, keys) else _name(key) for key in keys]
    columns = dict(zip(keys, reading.columns(given, may_share=True), strict=True))
    # A field of an object that is always null is empty, not missing.
    parents = tuple(f"{name}." for name in given)
    empty = {name for each, name in reading.names.exact.items() if each.startswith(parents)}
    if keys and reading.source.columns and not (empty or reading.names.named_by(given)):
        raise reading.names.not_found(given, " or records=")
    for chunk in spool.frames():
        yield _with_columns(chunk, columns, empty, reading).to_arrow()


def _name(key: str) -> str:
    return key[1:].replace(_STEP, ".")


def _is_shadowed(key: str, keys: list[str]) -> bool:
    """Return whether a nested field has the name of a key with dots in it."""
    return key.count(_STEP) > 1 and _STEP + _name(key) in keys


def _with_columns(
    chunk: pl.DataFrame, columns: dict[str, str], empty: set[str], reading: Reading
) -> pl.DataFrame:
    """Name a chunk's keys as columns. Several keys may be one column, in different records."""
    found = {each.name: each for each in chunk if each.name not in columns}
    for key, name in columns.items():
        if key in chunk and name in found:
            is_twice = found[name].is_not_null() & chunk[key].is_not_null()
            found[PROBLEM] = found[PROBLEM].set(
                is_twice, f"row: has two keys for the column {name}"
            )
            found[name] = found[name].fill_null(chunk[key])
        elif key in chunk:
            found[name] = chunk[key]
    found |= {name: pl.Series([None] * chunk.height, dtype=pl.String) for name in empty - {*found}}
    if TYPED in chunk:
        typed = {
            mark: [columns[key] for key in mark.split(_APART) if key]
            for mark in chunk[TYPED].drop_nulls().unique()
        }
        marks = {
            mark: reading.typed_mark(names, has_typed_text=True) for mark, names in typed.items()
        }
        found[TYPED] = chunk[TYPED].replace_strict(marks, default=None, return_dtype=pl.String)
    return pl.DataFrame(found)


def _records(member: Member, reading: Reading) -> Iterator[Row | None]:
    names, path = reading.names, reading.source.records
    blocks = utf8(member.blocks, names.source.encoding)
    first, second = next(blocks, b""), next(blocks, b"")
    if not second and (b"NaN" in first or b"Infinity" in first):  # as Python writes them
        first = _STRING_OR_CONSTANT.sub(lambda found: found[1] or b'"%s"' % found[0], first)
    blocks = chain([first, second], blocks)
    start = first.lstrip()
    is_lines = member.extension != "json" and not start.startswith((b"[", b"{\n", b"{\r"))
    if (is_lines and not path) or not start:
        prefix = ""
    else:
        prefix = _find_path(first, names) if path is None else _declared_path(first, path)
        is_lines = prefix == "" and start.partition(b"\n")[0].rstrip().endswith(b"}")
    found = "" if prefix == "item" else prefix.removesuffix(".item")
    reading.learn(format="json", records=found)
    if found and path is None:
        reading.notes.append(f"its records were taken from {found}")
    is_lines = is_lines or not start
    return _lines(whole_lines(blocks), names) if is_lines else _document(blocks, prefix, names)


def _lines(blocks: Iterator[bytes], names: Names) -> Iterator[Row | None]:
    decoder = json.JSONDecoder(
        parse_float=Number, parse_int=Number, parse_constant=Number, object_pairs_hook=_object
    )
    lines = (line for block in blocks for line in map(decoded, block.splitlines()))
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
            if piece:
                parser.send(piece)
            else:
                parser.close()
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
        _check_nested(record, 1)
        raise InvalidRecordError("is not a JSON object")
    row: Row = {LINE: line}
    typed = []
    for key, value in _fields(record, "", names, 1):
        if type(value) is not str and value is not None:
            typed.append(key)
            value = str(value) if isinstance(value, Number) else as_text(value)
        if value and not value.isascii() and (escaped := storable(value)) != value:
            if names.candidates(_name(key)):
                raise InvalidRecordError("has half of a character")
            value = escaped
        row[key] = value
    row[TYPED] = _APART.join(typed)
    return row


def _fields(
    record: dict[str, Any], prefix: str, names: Names, depth: int
) -> Iterator[tuple[str, Any]]:
    """Yield each value with its path. A declared object comes whole, as JSON, as any list does."""
    limits.check_nesting(depth)
    if getattr(record, "has_repeats", False):
        raise InvalidRecordError("has a key twice")
    for step, value in record.items():
        if not step.isprintable():
            step = storable(re.sub("[\0\x1e\x1f]", " ", step))
        key = prefix + _STEP + step
        if not isinstance(value, dict | list):
            yield key, value
            continue
        is_whole = isinstance(value, list) or not value or bool(names.candidates(_name(key)))
        if is_whole:
            _check_nested(value, depth + 1)
            yield key, json_text(value)
        if isinstance(value, dict) and (not is_whole or names.has_fields(_name(key))):
            yield from _fields(value, key, names, depth + 1)


def _check_nested(value: object, depth: int) -> None:
    """Refuse a value that is too deep, or that has an object with a repeated key."""
    if isinstance(value, dict | list):
        limits.check_nesting(depth)
        if getattr(value, "has_repeats", False):
            raise InvalidRecordError("has a key twice")
        for inner in value.values() if isinstance(value, dict) else value:
            _check_nested(inner, depth + 1)


def _events(head: bytes) -> Iterator[tuple[str, str, Any]]:
    """Yield the parser's events for the start of a document. Errors are left to the full read."""
    with suppress(ijson.JSONError, UnicodeError, ArithmeticError):
        depth = 0
        for prefix, event, value in ijson.parse(head, multiple_values=True, buf_size=1024):
            if event.startswith("start_"):
                depth += 1
            elif event.startswith("end_"):
                depth -= 1
            limits.check_nesting(depth)
            yield prefix, event, value


def _declared_path(head: bytes, path: str) -> str:
    kind = next((event for prefix, event, _ in _events(head) if prefix == path), None)
    if kind not in ("start_array", "start_map") and head.strip():
        raise UnreadableError(f"it has no records at {path!r}. Fix records=")
    return path if kind == "start_map" else f"{path}.item".lstrip(".")


def _find_path(head: bytes, names: Names) -> str:
    """Return the path of the objects that have the most declared columns, or else values."""
    fields: dict[str, Counter[str]] = defaultdict(Counter)  # each with its number of values
    lists, documents = set(), 0
    for prefix, event, _ in _events(head[:MIB]):
        if event == "start_map" and not prefix:
            documents += 1
        elif event == "start_array":
            lists.add(f"{prefix}.item".lstrip("."))
        if not event.startswith(("end_", "map_key")):
            owners = (path for path in lists if prefix.startswith(f"{path}."))
            owner = max(owners, key=len, default="")
            name = prefix.removeprefix(owner).removeprefix(".")
            if name and (event != "start_array" or names.is_nested(name)):
                is_value = not event.startswith("start_") and prefix not in lists
                fields[owner][name] += 1 if is_value else 0  # it is a field either way
    best = _by_names(fields, names) if names.source.columns else _by_values(fields, documents)
    if len(best) > 1:
        choices = " or ".join(repr(re.sub(r"(^|\.)item$", "", path)) for path in best)
        raise UnreadableError(f"its records could be at {choices}. Set records=")
    if best:
        return best[0]
    is_empty = len(lists) == 1 or not fields
    return min(lists, default="") if is_empty else ""


def _by_names(fields: dict[str, Counter[str]], names: Names) -> list[str]:
    """Return the paths with all required columns, or else with the most declared ones."""
    named = {path: names.named_by(found) for path, found in fields.items()}
    most = max(map(len, named.values()), default=0)
    # Optional columns do not tell an order from its lines.
    whole = [path for path in named if names.required and named[path] >= names.required]
    return whole or [path for path in named if len(named[path]) == most > 0]


def _by_values(fields: dict[str, Counter[str]], documents: int) -> list[str]:
    """Return the path of the outermost list with the most values, or of the documents."""
    if documents > 1 and "" in fields:
        return [""]
    values = Counter[str]()
    for path, found in fields.items():
        outer = (each for each in fields if each and path.startswith(f"{each}."))
        values[min(outer, key=len, default=path)] += found.total()
    return ["item"] if "item" in values else [path for path, n in values.most_common(1) if n]
