"""Putting together the ranges of rows that records point at in packs."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from lakehouse.storage.records import DataFile


def joined(files: Iterable[DataFile]) -> list[DataFile]:
    """Return the same rows in the same order, with each range joined to one that it follows."""
    found: list[DataFile] = []
    for file in files:
        if found and file.pack_rows and (found[-1].path, found[-1].end) == (file.path, file.start):
            rows = found[-1].rows + file.rows
            pack_rows = 0 if rows == file.pack_rows else file.pack_rows
            found[-1] = replace(found[-1], rows=rows, pack_rows=pack_rows)
        else:
            found.append(file)
    return found


def by_file(files: Iterable[DataFile]) -> dict[str, list[DataFile]]:
    """Return the distinct ranges of each file in order, by its path."""
    found: dict[str, dict[int, DataFile]] = {}
    for file in files:
        found.setdefault(file.path, {})[file.start] = file
    return {path: [own[start] for start in sorted(own)] for path, own in found.items()}


def unbroken(ranges: Sequence[DataFile]) -> list[list[DataFile]]:
    """Cut one file's ranges, which are in order, wherever rows lie between two of them."""
    found: list[list[DataFile]] = []
    for file in ranges:
        if not found or found[-1][-1].end != file.start:
            found.append([])
        found[-1].append(file)
    return found


def gathered(files: Iterable[DataFile]) -> list[DataFile]:
    """Return the same rows in as few ranges as any order allows."""
    return joined(file for own in by_file(files).values() for file in own)


def whole_file(file: DataFile) -> DataFile:
    """Return the record of all of the pack that a range is in."""
    return replace(file, start=0, rows=file.pack_rows or file.rows, pack_rows=0, statistics="")
