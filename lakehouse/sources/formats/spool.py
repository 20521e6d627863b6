"""Keeping a file's chunks for a second look, on disk once they outgrow memory."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO
from weakref import finalize

import polars as pl

from lakehouse.sources.formats.limits import MIB

_IN_MEMORY = 64 * MIB


class Spool:
    """Chunks that can be gone through any number of times."""

    def __init__(self, chunks: Iterable[pl.DataFrame]) -> None:
        self._chunks: list[pl.DataFrame | tuple[int, int]] = []  # or where it lies in the file
        self._file: IO[bytes] | None = None
        size = 0.0
        for chunk in (chunk for chunk in chunks if chunk.height):
            size += chunk.estimated_size()
            self._chunks.append(chunk if size <= _IN_MEMORY else self._write(chunk))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self._read, self._chunks)

    def __reversed__(self) -> Iterator[pl.DataFrame]:
        return map(self._read, reversed(self._chunks))

    def _write(self, chunk: pl.DataFrame) -> tuple[int, int]:
        if self._file is None:
            self._file = TemporaryFile(prefix="lakehouse-")  # noqa: SIM115  closed with the spool
            finalize(self, self._file.close)
        start = self._file.tell()
        return start, self._file.write(chunk.write_ipc(None, compression="lz4").getbuffer())

    def _read(self, chunk: pl.DataFrame | tuple[int, int]) -> pl.DataFrame:
        if isinstance(chunk, pl.DataFrame):
            return chunk
        assert self._file is not None
        self._file.seek(chunk[0])
        return pl.read_ipc(BytesIO(self._file.read(chunk[1])))
