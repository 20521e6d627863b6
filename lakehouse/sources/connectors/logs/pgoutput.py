"""Decoding the messages of PostgreSQL's `pgoutput`, in version 1 of its protocol."""

from collections.abc import Iterable, Iterator
from struct import Struct, unpack_from
from typing import Any

from lakehouse.sources.chunk import DELETE, INSERT, TRUNCATE, UPDATE
from lakehouse.sources.connectors.logs.server import UNCHANGED, Change

_YEAR_2000 = 946_684_800 * 10**6  # from which it counts microseconds
_OPS = {ord("I"): INSERT, ord("U"): UPDATE, ord("D"): DELETE}
_TEXT, _NULL, _NEW, _WHOLE = b"tnNO"
_number = Struct("!I").unpack_from


def changes_in(messages: Iterable[bytes]) -> Iterator[Change]:
    """Yield each change. Its table is an OID, and its place is that of its commit."""
    columns: dict[int, tuple[str, ...]] = {}
    at = time = 0
    for message in messages:
        if op := _OPS.get(message[0]):
            (table,), old, new, end = _number(message, 1), None, None, 5
            if message[end] != _NEW:
                old, end = _values(message, end + 1)
            if op != DELETE:
                new, end = _values(message, end + 1)
            yield Change(table, at, at, time, op, columns[table], old, new, message[5] == _WHOLE)
        elif message[:1] == b"B":
            at, since = unpack_from("!Qq", message, 1)
            time = _YEAR_2000 + since
        elif message[:1] == b"R":
            columns[_number(message, 1)[0]] = _names(message)
        elif message[:1] == b"T":
            tables = unpack_from(f"!{_number(message, 1)[0]}I", message, 6)
            yield from (Change(table, at, at, time, TRUNCATE) for table in tables)


def _values(message: bytes, at: int) -> tuple[list[Any], int]:
    """Return a row's values, and where they end."""
    values: list[Any] = []
    count, at = message[at] << 8 | message[at + 1], at + 2
    for _ in range(count):
        if (kind := message[at]) == _TEXT:
            start = at + 5
            at = start + _number(message, at + 1)[0]
            values.append(message[start:at].decode())
        else:
            values.append(None if kind == _NULL else UNCHANGED)
            at += 1
    return values, at


def _names(relation: bytes) -> tuple[str, ...]:
    at = relation.index(0, relation.index(0, 5) + 1) + 2  # past its schema, name and identity
    (count,), at, names = unpack_from("!H", relation, at), at + 2, []
    for _ in range(count):
        end = relation.index(0, at + 1)
        names.append(relation[at + 1 : end].decode())
        at = end + 9  # past its type
    return tuple(names)
