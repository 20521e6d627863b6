"""Matching the names in a delivery to the columns that a source declares."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count

from lakehouse.sources.formats.limits import UnreadableError, WrongTableError, check_columns
from lakehouse.tables.source import Source

UNNAMED = "_unnamed_"
_MAX_NAME = 200


@lru_cache(maxsize=8192)
def plain_name(name: str) -> str:
    """Normalise a name, so that `Invoice No`, `invoice_no` and `InvoiceNo` are equal."""
    return re.sub(r"[\s_.\-\ufeff]+", "", unicodedata.normalize("NFC", name).casefold())


def as_name(cell: str) -> str:
    """Return a header's cell without what may differ each time that a file repeats it."""
    return cell.strip().lstrip("\ufeff").lower()


def is_header(cells: Sequence[str], header: tuple[str, ...]) -> bool:
    """Return whether a row repeats a header, whose cells are as `as_name` gives them."""
    is_alike = len(cells) == len(header) and as_name(cells[0]) == header[0]
    return is_alike and tuple(map(as_name, cells)) == header


class Names:
    """Maps delivered names to one source's columns.

    An exact name or alias wins. A loose match counts only where there is no other candidate. An
    undeclared column keeps the spelling that it first came with.
    """

    def __init__(self, source: Source, seen: Iterable[str] = ()) -> None:
        self.source = source
        self._spellings = {name.lower(): name for name in seen if name not in source.columns}
        self.exact = {n: name for name, c in source.described.items() for n in (name, *c.aliases)}
        self.required = {name for name, c in source.described.items() if not c.optional}
        self._loose: dict[str, set[str]] = defaultdict(set)
        for given, name in self.exact.items():
            self._loose[plain_name(given)].add(name)

    def candidates(self, given: str) -> set[str]:
        """Return the declared columns that a delivered name may stand for."""
        if given in self.exact:
            return {self.exact[given]}
        return self._loose.get(plain_name(given), set())

    def named_by(self, names: Iterable[str]) -> set[str]:
        """Return the declared columns that any of these names may stand for."""
        return set().union(*map(self.candidates, names))

    def is_nested(self, given: str) -> bool:
        """Return whether a delivered name may stand for a list, a struct or a map."""
        return any(self.source.types[name].is_nested() for name in self.candidates(given))

    def has_fields(self, given: str) -> bool:
        """Return whether a declared column may lie inside a nested value of this name."""
        start = plain_name(given)
        return any(name.startswith(start) and name != start for name in self._loose)

    def resolve(self, given: Sequence[str], *, may_share: bool = False) -> dict[str, str]:
        """Return each of a delivery's names, made distinct, with its bronze column.

        With `may_share`, a name and its aliases can all come, as in different records.
        """
        check_columns(len(given))
        labels = self._labels(given)
        found = {label: self.exact[label] for label in labels if label in self.exact}
        for name, times in Counter(found.values()).items():
            if times > 1 and not may_share:
                first, second, *_ = (label for label in found if found[label] == name)
                fix = "Declare each as a column of its own"
                raise UnreadableError(f"both {first!r} and {second!r} are the column {name}. {fix}")
        found |= self._loosely([label for label in labels if label not in found], {*found.values()})
        taken = {name.lower() for name in self.source.columns}
        return {
            label: found.get(label) or self._undeclared(label, n, taken)
            for n, label in enumerate(labels, 1)
        }

    def not_found(self, found: Iterable[str], settings: str) -> WrongTableError:
        """Return the error for a file with no declared column. `settings` ends its advice."""
        shown = ascii(", ".join(found)[:80])
        return WrongTableError(
            f"it names none of the declared columns (it starts {shown}). Declare aliases{settings}"
        )

    def _labels(self, given: Sequence[str]) -> list[str]:
        """Tell repeated names apart by their positions, as `currency` and `currency (5)`."""
        labels: dict[str, None] = {}
        for position, name in enumerate(given, start=1):
            label = name or f"{UNNAMED}{position}"
            while label in labels:
                label = f"{label} ({position})"
            if name and label != name and self.candidates(name) and label not in self.exact:
                fix = f"Declare the second as {label!r} too"
                raise UnreadableError(f"it has two columns named {name!r}. {fix}")
            labels[label] = None
        return list(labels)

    def _loosely(self, labels: list[str], matched: set[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for label in labels:
            if not (candidates := self.candidates(label) - matched):
                continue
            name, *others = sorted(candidates)
            fix = f"Give the right one aliases=[{label!r}]"
            if others:
                raise UnreadableError(f"{label!r} could be the column {name} or {others[0]}. {fix}")
            if rival := next((each for each in found if found[each] == name), None):
                both = f"both {rival!r} and {label!r} could be the column {name}"
                raise UnreadableError(f"{both}. Name the right one in its aliases=")
            found[label] = name
        return found

    def _undeclared(self, label: str, position: int, taken: set[str]) -> str:
        """Return a name that differs from all in `taken` even to SQL, which ignores case."""
        if label == f"{UNNAMED}{position}":
            return label
        name = " ".join("".join(c if c.isprintable() else " " for c in label).split())[:_MAX_NAME]
        if not name or name.startswith("_"):  # which marks the engine's columns
            name = f"column{name or '_'}"
        if name.lower() in taken:
            numbered = (f"{name} ({number})" for number in count(position))
            name = next(each for each in numbered if each.lower() not in taken)
        taken.add(name.lower())
        return self._spellings.setdefault(name.lower(), name)
