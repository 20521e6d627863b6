"""Which of a folder's files declare what."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lakehouse.errors import DeclarationError, FileLine
from lakehouse.tables.names import INDICATORS

logger = logging.getLogger(__name__)

LAYERS = ("bronze", "silver", "gold", INDICATORS)
_KINDS = {".sql": "sql", ".yaml": "yaml", ".yml": "yaml"}


def files_by_table(folder: Path) -> dict[str, dict[str, Path]]:
    """Return each table's "sql" and "yaml" file, and under its day each NAME.YYYY-MM-DD.sql.

    A layer may have folders, which name nothing.
    """
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for layer in LAYERS:
        for path in _under(folder / layer):
            if kind := _KINDS.get(path.suffix.lower()):
                name = f"{layer}.{path.stem}"
                if kind == "sql" and (dated := re.fullmatch(r"(.+)\.(\d[\d-]*)", name)):
                    name, kind = dated.groups()
                if (other := found[name].setdefault(kind, path)) != path:
                    problem = f"{other.relative_to(folder)} declares it too. Rename or remove one."
                    raise DeclarationError(name, problem).at(FileLine(str(path), 1))
    return found


def python_files(folder: Path) -> list[Path]:
    return [path for path in _in_layers(folder) if path.suffix == ".py"]


def warn_of_strays(folder: Path) -> None:
    """Name the files that seem meant for a table, but are in the wrong place or misnamed."""
    for path in _in_layers(folder):
        if path.suffix.lower() == ".txt" and Path(path.stem).suffix.lower() in _KINDS:
            logger.warning("%s is left out. Name it %s.", path.relative_to(folder), path.stem)
    near = [*folder.glob("[!._]*.sql"), *folder.glob("[!._]*/[!._]*.sql")]
    for path in sorted(path.relative_to(folder) for path in near):
        if path.parts[0] not in LAYERS:
            fix = "Move it to silver/ or gold/, or start its name or its folder's with _."
            logger.warning("%s is not a table. %s", path, fix)


def _in_layers(folder: Path) -> Iterator[Path]:
    for layer in LAYERS:
        yield from _under(folder / layer)


def _under(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth, apart from those under a name that starts with . or _."""
    for path in sorted(folder.glob("[!._]*")):
        if path.is_dir():
            yield from _under(path)
        else:
            yield path
