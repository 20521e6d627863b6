"""Searching every stored file for some values, whatever its format and whatever refers to it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from lakehouse.concurrency import in_parallel
from lakehouse.contracts.masking import MASK
from lakehouse.settings import Settings
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.plain_text import texts_in
from lakehouse.sources.identities import mention_pattern, usual_spelling, words_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.log import ORIGINALS
from lakehouse.storage.metadata.receipts import SearchResult
from lakehouse.storage.records import RAW

_AT_ONCE = 2_000  # values in one pattern
_JSON_TEXT = r'"(?:[^"\\]|\\.)*"'


class Search:
    """Looks for some values, as words in any case and with any leading zeros."""

    def __init__(self, values: Sequence[str]) -> None:
        starts = range(0, len(values), _AT_ONCE)
        self._patterns = [mention_pattern(values[n : n + _AT_ONCE]) for n in starts]
        words = [max(words_of(usual_spelling(value)), key=len) for value in values]
        # Text with none of these cannot match, and they are found far faster than a pattern is.
        self._clues = words if all(map(str.isascii, values)) else [""]
        self._known: dict[str, bool | None] = {}  # data files never change

    def is_in(self, texts: pl.Series) -> bool:
        texts = texts.filter(texts.str.contains_any(self._clues, ascii_case_insensitive=True))
        return len(texts) > 0 and any(texts.str.contains(each).any() for each in self._patterns)

    def masked(self, text: str) -> str:
        """Return some text, such as a file's name, with a mask in the place of each value."""
        for pattern in self._patterns if self.is_in(pl.Series([text])) else ():
            text = re.sub(pattern, rf"\1{MASK}\2", text)
        return text

    def in_file(self, path: Path, name: str) -> bool | None:
        """Return whether a file has one of the values, or None if some of it cannot be unpacked."""
        is_record = ".json" in name or name.startswith(ORIGINALS)  # whose numbers are only ours
        try:
            for texts in texts_in(path):
                if self.is_in(texts) and (
                    not is_record or self.is_in(texts.str.extract_all(_JSON_TEXT).explode())
                ):
                    return True
        except UnreadableError:
            return None
        return False

    def knows(self, name: str) -> bool:
        return name in self._known

    def in_store(self, store: ObjectStore, name: str) -> bool | None:
        if name not in self._known:
            found: bool | None = False
            with suppress(FileNotFoundError), store.local_copy(name) as path:
                found = self.in_file(path, name)
            if not name.startswith(f"{RAW}/") and not name.endswith(".parquet"):
                return found
            self._known[name] = found
        return self._known[name]

    def everywhere(self, store: ObjectStore, settings: Settings) -> SearchResult:
        """Search the lake, and all else in the home but its landing folder."""
        home = settings.own_folder
        names = [each.name for each in store.walk("")]
        others = [
            place
            for place in (settings.landing_path, settings.lake_path)
            if isinstance(place, Path)
        ]
        paths = [
            p for p in home.rglob("*") if p.is_file() and not any(map(p.is_relative_to, others))
        ]

        def in_home(path: Path) -> bool | None:
            with suppress(FileNotFoundError):
                return self.in_file(path, path.name)
            return False

        answers = chain(
            in_parallel(partial(self.in_store, store), names), in_parallel(in_home, paths)
        )
        found = dict(zip([*names, *map(str, paths)], answers, strict=True))
        mentions, unreadable = (
            [self.masked(name) for name in found if found[name] is answer]
            for answer in (True, None)
        )
        return SearchResult(len(found), mentions, unreadable)
