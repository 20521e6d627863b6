"""Matching the names in a delivery to the columns that a source declares."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from lakehouse.sources.formats.limits import UnreadableError, WrongTableError, check_columns
from lakehouse.tables.source import Source

LINE, PROBLEM, TEXT = "_line", "_problem", "_text"  # `_text` is a row that has no clear cells
UNNAMED = "_unnamed_"
_MAX_NAME = 200


@lru_cache(maxsize=8192)
def plain_name(name: str) -> str:
    """Normalise a name, so that `Invoice No`, `invoice_no` and `InvoiceNo` are equal."""
    return re.sub(r"[\s_.\-\ufeff]+", "", unicodedata.normalize("NFC", name).casefold())


class Names:
    """Maps delivered names to one source's columns.

    An undeclared column keeps the spelling that it first came with.
    """

    def __init__(self, source: Source, seen: Iterable[str] = ()) -> None:
        self.source = source
        self._spellings = {name.lower(): name for name in (*seen, *source.columns)}
        known = [(n, name) for name, column in source.described.items() for n in column.aliases]
        self._exact = dict(known) | {name: name for name in source.columns}
        self._loose = {plain_name(given): name for given, name in self._exact.items()}

    def declared(self, given: str) -> str | None:
        """Return the declared column that a delivered name stands for, if any."""
        return self._exact.get(given) or self._loose.get(plain_name(given))

    def matches(self, names: Iterable[str]) -> int:
        """Count the declared columns that these names stand for."""
        return len({self.declared(name) for name in names} - {None})

    def column(self, given: str) -> str:
        """Return the bronze column for a delivered name, declared or not."""
        if declared := self.declared(given):
            return declared
        name = " ".join("".join(c if c.isprintable() else " " for c in given).split())[:_MAX_NAME]
        name = f"column{name or '_'}" if name.startswith("_") or not name else name
        return self._spellings.setdefault(name.lower(), name)

    def header(self, cells: Sequence[str]) -> list[str]:
        """Return a distinct column for each cell of a header."""
        check_columns(len(cells))
        cells = [cell.strip() for cell in cells]
        names: dict[str, str] = {}
        for position, cell in enumerate(cells, start=1):
            name = self.column(cell) if cell else f"{UNNAMED}{position}"
            if name in self.source.columns and cell not in self._exact and name in cells:
                name = f"{cell} ({position})"  # a column of exactly that name is there too
            if name in names and name in self.source.columns:
                both = f"both {names[name]!r} and {cell!r}"
                raise UnreadableError(f"{both} could be the column {name}. Rename one")
            names[f"{name} ({position})" if name in names else name] = cell
        return list(names)

    def not_found(self, found: Iterable[str], settings: str) -> WrongTableError:
        """Return the error for a file with no declared column. `settings` ends its advice."""
        shown = ascii(", ".join(found)[:80])
        return WrongTableError(
            f"it names none of the declared columns (it starts {shown}). Declare aliases{settings}"
        )
