"""Protobuf messages as records. A schema is kept compiled, so that reading needs no compiler."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC
from functools import cache
from importlib.resources import files
from pathlib import Path
from subprocess import run
from sys import executable
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from lakehouse.sources.formats.records import Record

_PREFIX = "google.protobuf."


def compile_file(path: Path) -> str:
    """Return a .proto file and all that it imports as base64. Raises ValueError if it is faulty."""
    with TemporaryDirectory() as scratch:
        target = Path(scratch, "compiled")
        known = files("grpc_tools") / "_proto"  # Google's well-known types
        command = [executable, "-m", "grpc_tools.protoc", f"-I{path.parent}", f"-I{known}"]
        command += ["--include_imports", f"--descriptor_set_out={target}", str(path)]
        done = run(command, capture_output=True, check=False)
        if done.returncode:
            raise ValueError(" ".join(done.stderr.decode(errors="replace").split()))
        return b64encode(target.read_bytes()).decode()


def compile_texts(texts: Mapping[str, str], main: str) -> str:
    """Compile a schema, given each file's text by the name that it is imported under."""
    with TemporaryDirectory() as scratch:
        for name, text in {**texts, "_main.proto": main}.items():
            if (path := Path(scratch, name).resolve()).is_relative_to(Path(scratch).resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
        return compile_file(Path(scratch, "_main.proto"))


@cache
def message_type(compiled: str, which: str | tuple[int, ...]) -> Any:
    """Return a message's descriptor, by its name or its place in the file. Raises LookupError."""
    protos = descriptor_pb2.FileDescriptorSet.FromString(b64decode(compiled)).file
    pool = descriptor_pool.DescriptorPool()
    for each in protos:
        pool.Add(each)
    package = f"{protos[-1].package}.".lstrip(".")
    if isinstance(which, str):
        return pool.FindMessageTypeByName(package + which.removeprefix(package))
    level, path = protos[-1].message_type, []
    for place in which:
        path.append(level[place].name)
        level = level[place].nested_type
    return pool.FindMessageTypeByName(package + ".".join(path))


def protobuf_decoder(compiled: str, name: str | None, *, is_framed: bool) -> Callable[[bytes], Any]:
    """Return a function that decodes a message. A framed one starts with its type's place."""

    def decode(value: bytes) -> Record:
        which, value = _unframed(value) if is_framed else (name or (0,), value)
        kind = message_type(compiled, which)
        return _record(message_factory.GetMessageClass(kind).FromString(value))

    return decode


def _unframed(value: bytes) -> tuple[tuple[int, ...], bytes]:
    """Split a message into its type's place and the rest.

    The place is a count and then that many numbers. An empty one stands for the first type.
    """
    count, at = _varint(value, 0)
    place = []
    for _ in range(count):
        number, at = _varint(value, at)
        place.append(number)
    return tuple(place) or (0,), value[at:]


def _varint(value: bytes, at: int) -> tuple[int, int]:
    """Return the zigzag varint at an offset, and where it ends. None of these is negative."""
    number = shift = 0
    while True:
        byte = value[at]
        number |= (byte & 0x7F) << shift
        at += 1
        if not byte & 0x80:
            return number >> 1, at
        shift += 7


def _record(message: Any) -> Record:
    """Return a message's fields. One that is not set has its default, unless it can be absent."""
    return {name: read(message) for name, read in _readers(message.DESCRIPTOR)}


@cache
def _readers(kind: Any) -> Sequence[tuple[str, Callable[[Any], Any]]]:
    return [(field.name, _reader(field)) for field in kind.fields]


def _reader(field: Any) -> Callable[[Any], Any]:
    name, inner = field.name, field.message_type
    if inner and inner.GetOptions().map_entry:
        value = _converter(inner.fields_by_name["value"])
        return lambda m: {key: value(each) for key, each in sorted(getattr(m, name).items())}
    convert = _converter(field)
    if field.is_repeated:
        return lambda m: list(map(convert, getattr(m, name)))
    if field.has_presence and not field.has_default_value:
        return lambda m: convert(getattr(m, name)) if m.HasField(name) else None
    return lambda m: convert(getattr(m, name))


def _converter(field: Any) -> Callable[[Any], Any]:
    if field.enum_type:
        names = {each.number: each.name for each in field.enum_type.values}
        return lambda number: names.get(number, number)
    if not field.message_type:
        return lambda value: value
    known = field.message_type.full_name.removeprefix(_PREFIX)
    if known == "Timestamp":
        return lambda value: value.ToDatetime(UTC)
    if known == "Duration":
        return lambda value: value.ToTimedelta()
    if known in ("Struct", "Value", "ListValue"):
        return json_format.MessageToDict
    is_wrapper = field.message_type.file.name == "google/protobuf/wrappers.proto"
    return (lambda value: value.value) if is_wrapper else _record
