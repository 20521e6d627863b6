"""Sorting rows that do not fit in memory into groups on disk, to work on one group at a time."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any, Self

import polars as pl

from lakehouse.errors import StorageError
from lakehouse.storage.data.sizes import memory_of

_GROUP = "_spilled to"


class Spill:
    """Groups of rows in a file that has no name, and so ends with its process.

    Use it as a context manager. `sizes` has each group's bytes in memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or Path(gettempdir())
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        self._places: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        self._end, self._nothing = 0, pl.DataFrame()
        self.sizes: Counter[Any] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, rows: pl.DataFrame, group: Hashable = None) -> None:
        """Add rows to the end of one group."""
        if not rows.height:
            return
        content = rows.write_ipc(None, compression="lz4").getbuffer()
        self._places[group].append((self._end, len(content)))
        self.sizes[group] += memory_of(rows)
        self._file.seek(self._end)
        self._end += len(content)
        try:
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            fix = "Free some space there, or raise LAKEHOUSE_MEMORY, and run it again."
            raise StorageError(
                f"Cannot spill to {self._folder}: {error.strerror}. {fix}"
            ) from error

    def scatter(self, rows: pl.DataFrame, groups: pl.Expr) -> None:
        """Add each row to the group that an expression gives it."""
        self._nothing = pl.DataFrame(schema=rows.schema)
        labelled = rows.with_columns(groups.alias(_GROUP))
        for (group,), own in labelled.partition_by(_GROUP, as_dict=True, include_key=False).items():
            self.add(own, group)

    def frames(self, group: Hashable = None) -> Iterator[pl.DataFrame]:
        """Yield a group's rows as they were added."""
        for start, size in self._places.get(group, ()):
            self._file.seek(start)
            yield pl.read_ipc(BytesIO(self._file.read(size)))

    def whole(self, group: Hashable = None) -> pl.DataFrame:
        """Return all of a group's rows."""
        return pl.concat(list(self.frames(group)) or [self._nothing], rechunk=True)


def hash_of_columns(columns: Sequence[str]) -> pl.Expr:
    """Return a number that is the same for rows that agree in some columns."""
    return pl.struct(pl.selectors.by_name(columns)).hash()


def in_shares(
    streams: Sequence[Iterable[pl.DataFrame]],
    hashed: pl.Expr,
    count: int,
    folder: Path | None = None,
) -> Iterator[list[pl.DataFrame]]:
    """Cut streams into `count` shares, and yield each stream's rows in one share at a time.

    Share n has the rows whose `hashed % count` is n, in their order. One share needs no disk. A
    stream that yields nothing is a frame with no columns.
    """
    if count <= 1:
        yield [pl.concat(list(frames) or [pl.DataFrame()]) for frames in streams]
        return
    with ExitStack() as stack:
        spills = [stack.enter_context(Spill(folder)) for _ in streams]
        for spill, frames in zip(spills, streams, strict=True):
            for rows in frames:
                spill.scatter(rows, hashed % count)
        for share in range(count):
            yield [spill.whole(share) for spill in spills]
