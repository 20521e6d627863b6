"""Telling that a value identifies a person however it is spelt, or that some text mentions one."""

import re
import unicodedata
from collections.abc import Iterable
from fractions import Fraction

_AROUND = " \t\r\n'\"=\ufeff\u200b"  # as spreadsheets and exports leave them
_WHOLE = re.compile(r"\+?(\d+)(?:\.0*|,00?)?", re.ASCII)
_GROUPED = re.compile(r"\+?(\d{1,3}(?:[,. ']\d{3})+)(?:[.,]00?)?", re.ASCII)
_SCIENTIFIC = re.compile(r"\+?\d+(?:\.\d+)?e\+?\d{1,2}", re.ASCII)
_WORD = re.compile(r"[^\W_]+")
_APART = "[^0-9a-z]"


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
    found = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [word.lstrip("0") or "0" for word in found]


def mention_pattern(values: Iterable[str]) -> str:
    """Return a regular expression, for Python or Polars, that finds any of some values in text.

    Its first and last groups have the characters on either side.
    """
    phrases = (f"{_APART}+0*".join(words_of(usual_spelling(value))) for value in values)
    return f"(?i)(^|{_APART})0*(?:{'|'.join(sorted(set(phrases)))})($|{_APART})"
