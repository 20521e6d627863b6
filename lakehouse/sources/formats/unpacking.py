"""Unpacking a delivery from gzip, zstd or zip, which are recognised by their first bytes."""

import errno
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

import pyarrow as pa
from isal import igzip, isal_zlib

from lakehouse.errors import one_line
from lakehouse.sources.arrival import is_ignored, tie_breaker
from lakehouse.sources.formats.limits import MIB, UnreadableError, check_expansion

BLOCK = 8 * MIB
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd)$", re.IGNORECASE)
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
    EOFError,
    RuntimeError,
    OSError,
    ValueError,
)


@dataclass(frozen=True)
class Member:
    """One file's plain bytes, which can be read once."""

    name: str
    blocks: Iterator[bytes]
    path: Path | None = None  # where they already are on disk

    @property
    def extension(self) -> str:
        return PurePosixPath(self.name).suffix.lower().lstrip(".")

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Provide the bytes as a file, for formats that are read from their end."""
        if self.path:
            yield self.path
            return
        with TemporaryDirectory(prefix="lakehouse-") as folder:
            with (path := Path(folder) / "member").open("wb") as file:
                file.writelines(self.blocks)
            yield path


def members(path: Path, name: str) -> Iterator[Member]:
    """Yield each file in a delivery, decompressed. Only a zip has more than one."""
    size = path.stat().st_size
    # Many small deliveries are read at once, which must not keep as many files open.
    with BytesIO(path.read_bytes()) if size <= BLOCK else path.open("rb") as file:
        start = file.read(4)
        file.seek(0)
        codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
        name = _COMPRESSED.sub("", name)
        if codec == "gzip":  # ISA-L is over twice as quick as zlib
            yield Member(name, _blocks(igzip.IGzipFile(fileobj=file).read, file.tell))
        elif codec:
            yield Member(name, _blocks(pa.CompressedInputStream(file, codec).read, file.tell))
        elif start.startswith(b"PK") and (start[2:] in (b"\x03\x04", b"\x05\x06")):
            yield from _zipped(file, size, path, name)
        else:
            yield Member(name, iter(lambda: file.read(BLOCK), b""), path)


def peeked(member: Member) -> tuple[bytes, Member]:
    """Return a member's first block, and a member that still starts with it."""
    first = next(member.blocks, b"")
    return first, Member(member.name, chain([first], member.blocks), member.path)


def salvaged(path: Path) -> Iterator[bytes]:
    """Yield as much of a damaged gzip file as can be unpacked, and nothing of any other."""
    unpacker, total = zlib.decompressobj(wbits=31), 0
    with path.open("rb") as file, suppress(zlib.error):
        while packed := file.read(4096):
            block = unpacker.decompress(packed)
            yield block
            total += len(block)
            check_expansion(file.tell(), total)


def _zipped(file: IO[bytes], size: int, path: Path, name: str) -> Iterator[Member]:
    with _damage_as_unreadable(), zipfile.ZipFile(file) as archive:
        files = [info for info in archive.infolist() if info.filename and not info.is_dir()]
        check_expansion(size, sum(info.file_size for info in files))
        if "[Content_Types].xml" in archive.namelist():  # an Office file is a zip too
            yield Member(f"{name}.xlsx", iter([b"PK"]), path)
            return
        for info in sorted(files, key=lambda info: tie_breaker(info.filename)):
            is_mac_metadata = info.filename.startswith("__MACOSX/")
            if not is_mac_metadata and not is_ignored(PurePosixPath(info.filename).name):
                with archive.open(info) as stream:
                    yield Member(info.filename, _blocks(stream.read, lambda: size))


def _blocks(read: Callable[[int], bytes], consumed: Callable[[], int]) -> Iterator[bytes]:
    total = 0
    while block := _read_block(read):
        total += len(block)
        check_expansion(consumed(), total)
        yield block


def _read_block(read: Callable[[int], bytes]) -> bytes:
    """Read a block in pieces, since asking for it whole reserves that much for each small file."""
    with _damage_as_unreadable():
        return b"".join(islice(iter(lambda: read(BLOCK // 16), b""), 16))


@contextmanager
def _damage_as_unreadable() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # an I/O error, which is not the file's fault
        problem = f"it is truncated, corrupt or encrypted ({one_line(error)}). Send it again"
        raise UnreadableError(problem) from error
