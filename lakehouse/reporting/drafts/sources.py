"""Sorting a user's files into sources, and profiling each source's files as one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from glob import glob
from pathlib import Path
from zoneinfo import ZoneInfo

from lakehouse.errors import UsageError
from lakehouse.reporting.drafts.guesses import days_of, snake_case, source_folder, source_name
from lakehouse.reporting.file_profile import EmptyFileError, profile_file
from lakehouse.reporting.nested_types import common_type
from lakehouse.reporting.profile import ColumnProfile, Profile
from lakehouse.sources.arrival import is_ignored
from lakehouse.sources.formats.naming import plain_name
from lakehouse.sources.formats.reader import looks_like_data


def files_in(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the files that some paths or globs stand for, and a folder's that are not data."""
    found: dict[Path, None] = {}  # in order, each once
    others = []
    for given in paths:
        matches = [given] if given.exists() else sorted(map(Path, glob(str(given), recursive=True)))
        if not matches:
            raise UsageError(f"There is no file or folder {given}.", value=given)
        for path in matches:
            for file in _under(path):
                if file == given or looks_like_data(file.name):
                    found[file.absolute()] = None
                else:
                    others.append(file)
    return list(found), others


def _under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for inner in sorted(each for each in path.iterdir() if not is_ignored(each.name)):
        yield from _under(inner)


def by_source(files: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Return each source's files, by their names as deliveries.

    Files belong together if their paths differ only in dates and numbers.
    """
    groups: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for file in files:
        folder = source_folder(file)
        groups[folder, source_name(file)][file.relative_to(folder).as_posix()] = file
    names = [name for _, name in groups]
    sources: dict[str, dict[str, Path]] = {}
    for (folder, name), own in groups.items():
        if names.count(name) > 1:
            name = snake_case(f"{folder.name}_{name}")
        sources[f"{name}_{len(sources)}" if name in sources else name] = own
    return sources


def profile_source(files: dict[str, Path], zone: ZoneInfo) -> Profile:
    """Return a profile whose types and settings suit all of a source's files."""
    profiles = _profiles(files, zone, {})
    # What one file shows of its notation settles the others' too, as 13/01 does 01/02.
    shown = {}
    for setting in ("dates", "decimal"):
        ways = {w for p in profiles if p.dialect for w in getattr(p.dialect, setting).values()}
        is_asked = any(f"Set {setting}=" in c.remark for p in profiles for c in p.columns)
        if is_asked and len(ways := ways - {"numbered"}) == 1:
            shown[setting] = ways.pop()
    if shown:
        profiles = _profiles(files, zone, shown)
    settings: dict[str, object] = {}
    for name, value in (item for profile in profiles for item in profile.settings.items()):
        if settings.setdefault(name, value) != value:
            problem = f"The files like {next(iter(files))} need different values of {name}."
            raise UsageError(f"{problem} Put each kind in a folder of its own.")
    columns = defaultdict(list)
    for profile in profiles:
        plain = [plain_name(column.name) for column in profile.columns]
        for name, column in zip(plain, profile.columns, strict=True):
            columns[name if plain.count(name) == 1 else column.name].append(column)
    merged = [_merged(each, len(profiles)) for each in columns.values()]
    notes = list(dict.fromkeys(note for profile in profiles for note in profile.notes))
    return Profile(sum(p.rows for p in profiles), merged, notes=notes[:5], settings=settings)


def _profiles(files: dict[str, Path], zone: ZoneInfo, given: dict[str, str]) -> list[Profile]:
    profiles, empty = [], []
    for name, path in files.items():
        try:
            profiles.append(profile_file(path, zone, given, name))
        except EmptyFileError as error:
            empty.append(error)
    if not profiles:
        raise empty[0]
    return profiles


def _merged(parts: list[ColumnProfile], files: int) -> ColumnProfile:
    """Return one column from its profile in each file that has it."""
    filled = [part for part in parts if part.null_share < 1] or parts
    kind = _wide_enough({part.type for part in filled})
    days = [day for part in filled if kind.startswith("Date") and part.min for day in days_of(part)]
    nested = [part.nested for part in filled]
    return replace(
        filled[0],
        nested=common_type(nested) if all(each is not None for each in nested) else None,
        type=kind,
        null_share=max(part.null_share for part in parts) or float(len(parts) < files),
        min=min(days, default=None),
        max=max(days, default=None),
        misfits=0 if kind == "String" else sum(part.misfits for part in parts),
        nulls=[] if kind == "String" else sorted({word for part in parts for word in part.nulls}),
        remark=next((part.remark for part in parts if part.remark), ""),
        is_optional=len(parts) < files,
    )


def _wide_enough(types: set[str]) -> str:
    if len(types) == 1:
        return next(iter(types))
    if types == {"Date", "Datetime"}:
        return "Datetime"
    if not all(kind.startswith(("Int", "Decimal", "Float")) for kind in types):
        return "String"
    if any(kind.startswith("Float") for kind in types):
        return "Float64"
    places = [int(found[1]) for kind in types if (found := re.search(r"(\d+)\)", kind))]
    fit_in_18 = all(kind == "Int64" or kind.startswith("Decimal(18") for kind in types)
    return f"Decimal({18 if fit_in_18 else 38}, {max(places)})" if places else "Int64"
