"""Keeping a file's chunks for a second look, on disk once they outgrow memory."""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO
from weakref import finalize

import polars as pl
import pyarrow as pa

from lakehouse.sources.chunk import frame_of
from lakehouse.sources.formats.limits import MIB

_IN_MEMORY = 64 * MIB


class Spool:
    """Chunks that can be gone through any number of times."""

    def __init__(self, chunks: Iterable[pa.Table]) -> None:
        self._chunks: list[pa.Table | tuple[int, int]] = []  # or where it lies in the file
        self._file: IO[bytes] | None = None
        self.rows = size = 0
        for chunk in chunks:
            if not chunk.num_rows:
                continue
            self.rows += chunk.num_rows
            size += chunk.get_total_buffer_size()
            self._chunks.append(chunk if size <= _IN_MEMORY else self._write(chunk))

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self._read, self._chunks)

    def __reversed__(self) -> Iterator[pa.Table]:
        return map(self._read, reversed(self._chunks))

    def frames(self) -> Iterator[pl.DataFrame]:
        """Yield the chunks as Polars frames."""
        return map(frame_of, self)

    def _write(self, chunk: pa.Table) -> tuple[int, int]:
        if self._file is None:
            self._file = TemporaryFile(prefix="lakehouse-")  # noqa: SIM115  closed with the spool
            finalize(self, self._file.close)
        start = self._file.tell()
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(self._file, chunk.schema, options=options) as stream:
            stream.write_table(chunk)
        return start, self._file.tell() - start

    def _read(self, chunk: pa.Table | tuple[int, int]) -> pa.Table:
        if not isinstance(chunk, tuple):
            return chunk
        assert self._file is not None
        self._file.seek(chunk[0])
        return pa.ipc.open_stream(self._file.read(chunk[1])).read_all()
