"""Writing small partitions and deliveries together, so that files follow bytes and not days."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

import polars as pl
from msgspec.structs import replace

from lakehouse.storage.data.parquet import scan, write_rows
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import DataFile

# A change to one range rewrites the rest of its pack, so these bound what a late row costs.
PACK_ROWS = 65_536
_PACK_BYTES = 16 << 20
_PACK_RANGES = 256
_ROW_GROUP = 32_768


def weight(rows: int, size: float) -> int:
    """Return how much of `PACK_ROWS` a range takes up, by whichever limit it is nearest to."""
    return max(rows, int(size * PACK_ROWS / _PACK_BYTES), PACK_ROWS // _PACK_RANGES)


class Packer:
    """Writes frames to packs, in order. After `flush`, `files` has a record for each frame."""

    def __init__(self, store: ObjectStore, folder: str, *, bounds: bool = True) -> None:
        self._store, self._folder, self._bounds = store, folder, bounds
        self._waiting, self._weight = list[pl.DataFrame](), 0
        self.files: list[DataFile] = []

    def add(self, rows: pl.DataFrame) -> int:
        """Take a frame, and return where its record will be in `files`."""
        own = weight(rows.height, rows.estimated_size())
        if self._waiting and (self._weight + own > PACK_ROWS or not self._fits(rows)):
            self.flush()
        self._waiting.append(rows)
        self._weight += own
        return len(self.files) + len(self._waiting) - 1

    def flush(self) -> None:
        """End the current pack."""
        frames, self._waiting, self._weight = self._waiting, [], 0
        if len(frames) == 1:
            self.files.append(write_rows(self._store, self._folder, frames[0], bounds=self._bounds))
        elif frames:
            rows = pl.concat(frames, rechunk=True)
            file = write_rows(
                self._store, self._folder, rows, group=_ROW_GROUP, bounds=self._bounds
            )
            self.files += _ranges(file, [frame.height for frame in frames])

    def _fits(self, rows: pl.DataFrame) -> bool:
        last = self._waiting[-1]
        return rows.columns == last.columns and rows.dtypes == last.dtypes


def repack(
    store: ObjectStore, folder: str, groups: Iterable[Sequence[DataFile]]
) -> dict[DataFile, DataFile]:
    """Copy each group of ranges into one file, and return the new record for each old one."""
    moved: dict[DataFile, DataFile] = {}
    for group in groups:
        file = write_rows(store, folder, scan(store, group).collect(), group=_ROW_GROUP)
        ranges = _ranges(file, [each.rows for each in group]) if len(group) > 1 else [file]
        moved.update(zip(group, ranges, strict=True))
    return moved


def _ranges(file: DataFile, sizes: Sequence[int]) -> list[DataFile]:
    bare = replace(file, statistics="")
    return [
        replace(bare if start else file, start=start, rows=rows, pack_rows=file.rows)
        for start, rows in zip(accumulate(sizes, initial=0), sizes, strict=False)
    ]
