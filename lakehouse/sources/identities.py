"""Telling that a value identifies a person however it is spelt, or that some text mentions one."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from fractions import Fraction

_AROUND = " \t\r\n'\"=\ufeff\u200b"  # as spreadsheets and exports leave them
_WHOLE = re.compile(r"\+?(\d+)(?:\.0*|,00?)?", re.ASCII)
_GROUPED = re.compile(r"\+?(\d{1,3}(?:[,. ']\d{3})+)(?:[.,]00?)?", re.ASCII)
_SCIENTIFIC = re.compile(r"\+?\d+(?:\.\d+)?e\+?\d{1,2}", re.ASCII)
_WORD = re.compile(r"[^\W_]+")
_APART = "[^0-9a-z]"
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")  # as in a line of JSON that cannot be parsed
_JOINER = re.compile(r"[._+@-]")


def usual_spelling(value: str) -> str:
    """Return a value without its case, padding or notation: ` 017850.0` is `17850`."""
    text = unicodedata.normalize("NFKC", value).strip(_AROUND).casefold()
    if number := _WHOLE.fullmatch(text) or _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", number[1]).lstrip("0") or "0"
    if _SCIENTIFIC.fullmatch(text) and not Fraction(text) % 1:
        return str(Fraction(text))
    return text


def words_of(text: str) -> list[str]:
    """Return the runs of letters and digits in some text, without case or leading zeros."""
    return [word.lstrip("0") or "0" for word in _WORD.findall(_folded(text))]


def phrases_in(text: str, length: int) -> set[str]:
    """Return each run of so many words, unless it is only part of an address, date or number."""
    text = _folded(_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text))
    words, gaps = _WORD.findall(text), _WORD.split(text)

    def is_joined(n: int) -> bool:
        """Return whether a word goes on from the one before it."""
        if not (0 < n < len(words) and _JOINER.fullmatch(gaps[n])):
            return False
        is_whole = gaps[n] == "." and not words[n].strip("0")
        return length > 1 or (words[n - 1].isdigit() and words[n].isdigit() and not is_whole)

    starts = (
        n for n in range(len(words) - length + 1) if not (is_joined(n) or is_joined(n + length))
    )
    return {" ".join(word.lstrip("0") or "0" for word in words[n : n + length]) for n in starts}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def mention_pattern(values: Iterable[str]) -> str:
    """Return a regular expression, for Python or Polars, that finds any of some values in text.

    Its first and last groups have the characters on either side.
    """
    forms = (words for value in values for words in _written_forms(value))
    phrases = (f"{_APART}+0*".join(words) for words in forms)
    return f"(?i)(^|{_APART})0*(?:{'|'.join(sorted(set(phrases)))})($|{_APART})"


def _written_forms(value: str) -> Iterator[list[str]]:
    """Yield a value's words as text may have them. A pattern cannot fold `ß` or read an escape."""
    yield words_of(usual_spelling(value))
    if not value.isascii():
        composed = (unicodedata.normalize(form, value) for form in ("NFC", "NFD"))
        yield from map(_WORD.findall, (*composed, json.dumps(value)))
