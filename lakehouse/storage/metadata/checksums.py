"""JSON records that end with a checksum of their own bytes."""

from typing import TypeVar

import msgspec
from xxhash import xxh3_64_hexdigest

from lakehouse.errors import DamagedFileError
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import decode, encode

T = TypeVar("T")

_KEY, _END, _DIGITS = b',"checksum":"', b'"}', 16
_LENGTH = len(_KEY) + _DIGITS + len(_END)


class AnyRecord(msgspec.Struct):
    """What to read a record as, only to see that it is whole."""


def with_checksum(record: object) -> bytes:
    """Return a record as a JSON object whose last field is a hash of all before it."""
    body = encode(record).removesuffix(b"}")
    return body + _ending(body)


def read_record(
    store: ObjectStore, name: str, kind: type[T], fix: str = "Run `lakehouse repair`."
) -> T:
    """Read a record, or raise DamagedFileError. Earlier versions wrote them with no checksum."""
    content = store.read(name)
    body, ending = content[:-_LENGTH], content[-_LENGTH:]
    try:
        if not ending.startswith(_KEY):
            content.decode()  # msgspec does not look inside the fields that it skips
        elif ending != _ending(body):
            raise DamagedFileError(store.url(name), fix)
        return decode(content, kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedFileError(store.url(name), fix) from error


def _ending(body: bytes) -> bytes:
    return _KEY + xxh3_64_hexdigest(body).encode() + _END
