"""Searching every stored file for some values, whatever its format and whatever refers to it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

import polars as pl

from lakehouse.concurrency import batches, in_parallel
from lakehouse.contracts.masking import MASK
from lakehouse.settings import Settings
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.plain_text import texts_in
from lakehouse.sources.identities import mention_pattern, usual_spelling, words_of
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.log import ORIGINALS
from lakehouse.storage.metadata.receipts import SearchResult
from lakehouse.storage.records import RAW

_VALUES_AT_ONCE = 2_000  # in one pattern
# Setting a match up costs more than running it on a small file, so several are matched together.
_FILES_AT_ONCE, _BYTES_AT_ONCE = 64, 4 << 20
_LARGE_AT_ONCE = 4  # such as Dagster's databases
_JSON_TEXT = r'"(?:[^"\\]|\\.)*"'

# Whether each file has one of the values, by its name. None if some of it cannot be unpacked.
Findings = dict[str, bool | None]
Opener = Callable[[str], AbstractContextManager[Path]]


class Search:
    """Looks for some values, as words in any case and with any leading zeros."""

    def __init__(self, values: Sequence[str]) -> None:
        self._patterns = list(map(mention_pattern, batches(values, lambda _: 1, _VALUES_AT_ONCE)))
        words = [max(words_of(usual_spelling(value)), key=len) for value in values]
        # Text with none of these cannot match, and they are found far faster than a pattern is.
        self._clues = words if all(map(str.isascii, values)) else [""]
        self._data_files: Findings = {}  # which never change

    def is_in(self, texts: pl.Series) -> bool:
        return not self._matching(texts.to_frame("text")).is_empty()

    def masked(self, texts: Sequence[str]) -> list[str]:
        """Return some texts, such as files' names, with a mask in the place of each value."""

        def mask(text: str) -> str:
            for pattern in self._patterns:
                text = re.sub(pattern, rf"\1{MASK}\2", text)
            return text

        matching = set(self._matching(pl.DataFrame({"text": texts}, {"text": pl.String}))["text"])
        return [mask(text) if text in matching else text for text in texts]

    def in_file(self, path: Path) -> bool | None:
        """Return whether a file has one of the values, or None if some of it cannot be unpacked."""
        return self._in_files(lambda _: nullcontext(path), [""])[""]

    def in_store(self, store: ObjectStore, names: Iterable[str]) -> Findings:
        """Search some of a lake's files."""
        names, known = list(names), self._data_files
        found = self._in_parallel(store.local_copy, [name for name in names if name not in known])
        known |= {n: found[n] for n in found if n.startswith(f"{RAW}/") or n.endswith(".parquet")}
        return {name: found[name] if name in found else known[name] for name in names}

    def in_home(self, settings: Settings) -> Findings:
        """Search all that is in the home, apart from the lake and the landing folder."""
        others = [p for p in (settings.landing_path, settings.lake_path) if isinstance(p, Path)]
        names = []
        for parent, folders, files in os.walk(settings.own_folder):
            folders[:] = [name for name in folders if Path(parent, name) not in others]
            names += [os.path.join(parent, name) for name in files]
        return self._in_parallel(
            lambda name: nullcontext(Path(name)), names, at_once=_LARGE_AT_ONCE
        )

    def result(self, findings: Findings) -> SearchResult:
        """Return what a receipt says of a search."""
        mentions = [name for name, found in findings.items() if found]
        unreadable = [name for name, found in findings.items() if found is None]
        return SearchResult(len(findings), self.masked(mentions), self.masked(unreadable))

    def _in_parallel(
        self, opener: Opener, names: list[str], at_once: int = _FILES_AT_ONCE
    ) -> Findings:
        found = in_parallel(partial(self._in_files, opener), batches(names, lambda _: 1, at_once))
        return {name: answer for findings in found for name, answer in findings.items()}

    def _in_files(self, opener: Opener, names: list[str]) -> Findings:
        findings: Findings = dict.fromkeys(names, False)

        def pieces() -> Iterator[tuple[str, pl.Series]]:
            for name in names:
                try:
                    with suppress(FileNotFoundError), opener(name) as path:
                        yield from ((name, texts) for texts in texts_in(path))
                except UnreadableError:
                    findings[name] = findings[name] or None

        for batch in batches(pieces(), lambda each: int(each[1].estimated_size()), _BYTES_AT_ONCE):
            owners, texts = zip(*batch, strict=True)
            repeated = (
                pl.Series(owners).repeat_by(pl.Series(map(len, texts))).explode().drop_nulls()
            )
            rows = pl.DataFrame({"name": repeated, "text": pl.concat(texts)})
            findings |= dict.fromkeys(self._names_with_values(rows), True)
        return findings

    def _names_with_values(self, rows: pl.DataFrame) -> set[str]:
        """Return the files whose text has a value. In our records only strings count."""
        rows, name = self._matching(rows), pl.col("name")
        is_record = name.str.contains(r"\.json[^/]*$") | name.str.starts_with(ORIGINALS)
        records = rows.filter(is_record).with_columns(pl.col("text").str.extract_all(_JSON_TEXT))
        return {*rows.filter(~is_record)["name"], *self._matching(records.explode("text"))["name"]}

    def _matching(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows whose `text` has one of the values."""
        text = pl.col("text")
        rows = rows.filter(text.str.contains_any(self._clues, ascii_case_insensitive=True))
        return rows.filter(pl.any_horizontal(map(text.str.contains, self._patterns)))
