"""How much memory rows take, and cutting a stream of them by that."""

from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl

from lakehouse.storage.records import ROW_BYTES, DataFile

PIECE_BYTES = 32 << 20  # of rows at a time, for a pass over stored files outside a build's batches
_COPIES = 12  # a batch's rows take so many times their size, in all the forms that they go through
_VIEW_BYTES = 12  # what each text takes besides its own bytes, about. Polars leaves that out


def batch_bytes(memory: int) -> int:
    """Return the size of the largest batch of rows that can be worked on in some memory."""
    return max(ROW_BYTES, memory // _COPIES)


def width_of(rows: pl.DataFrame) -> int:
    """Return a row's mean bytes in memory."""
    texts = sum(kind == pl.String for kind in rows.dtypes)
    return int(rows.estimated_size()) // max(rows.height, 1) + texts * _VIEW_BYTES


def memory_of(rows: pl.DataFrame) -> int:
    """Return the bytes that a frame counts for in a batch."""
    return rows.height * max(width_of(rows), ROW_BYTES)


def mean_width(files: Iterable[DataFile]) -> int:
    """Return the bytes that a row of some files counts for in a batch."""
    files = list(files)
    return max(sum(f.memory for f in files) // max(sum(f.rows for f in files), 1), ROW_BYTES)


def rebatched(frames: Iterable[pl.DataFrame], limit: int) -> Iterator[pl.DataFrame]:
    """Yield the same rows in order, in frames of about `limit` bytes at most. None is empty."""
    waiting, total = list[pl.DataFrame](), 0
    for frame in (frame for frame in frames if frame.height):
        for rows in frame.iter_slices(max(1, frame.height * limit // memory_of(frame))):
            size = memory_of(rows)
            if waiting and total + size > limit:
                yield _taken(waiting)
                total = 0
            waiting.append(rows)
            total += size
    if waiting:
        yield _taken(waiting)


def whole_or_stream(
    frames: Iterable[pl.DataFrame], limit: int
) -> list[pl.DataFrame] | Iterator[pl.DataFrame]:
    """Return a list of all the frames if they fit in `limit` bytes, and else an iterator."""
    frames, first, total = iter(frames), [], 0
    for rows in frames:
        first.append(rows)
        if (total := total + memory_of(rows)) > limit:
            return chain((first.pop(0) for _ in range(len(first))), frames)  # which lets each go
    return first


def _taken(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Empty a list of frames into one."""
    rows = pl.concat(frames, rechunk=True) if len(frames) > 1 else frames[0]
    frames.clear()
    return rows
