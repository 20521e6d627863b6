"""Convert any text file to UTF-8. Invalid bytes in UTF-8 stay, so only their rows are rejected."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from lakehouse.sources.formats.limits import MIB, UnreadableError, check_row_size

_BOMS = {  # UTF-32 comes first, since one of its marks starts with one of UTF-16's
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_WIDE_ASCII = re.compile(rb"([^\0]\0){2}|([^\0]\0\0\0){3}")
_ACCEPTED = ("utf-8", "cp1252")
# Recognised only to be refused: on a few words, chardet mistakes these for one another.
_REFUSED = ("cp874", "cp932", "cp949", "cp1251", "cp1253", "cp1255", "cp1256", "gb18030", "koi8-r")
# What chardet is shown: words of non-ASCII bytes, or of Shift-JIS pairs. On a lone £ it guesses.
_WORDS = rb"([\xa1-\xff])(?!\1)[\xa1-\xff]{3,}|([\x81-\x9f][\x40-\xff])+[\x82\x83\x88-\x8f][@-\xff]"
_HEAD_BYTES = 16_384  # about a hundred lines
_LINE_END = re.compile(rb"\r\n?|\n")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Return the blocks as UTF-8, going by a byte order mark, else `encoding`, else detection."""
    first = next(blocks, b"")
    blocks = chain([first.removeprefix(codecs.BOM_UTF8)], blocks)
    encoding = next((name for name, boms in _BOMS.items() if first.startswith(boms)), encoding)
    head = (first[:2000] * 8)[:2000]  # repeated, since a tiny file is too short a sample
    if encoding is None and b"\0" in head and _WIDE_ASCII.search(head):
        # The suffix is invalid UTF-8, or chardet may take UTF-16 for UTF-8 with NULs in it.
        encoding = _detect(head + b"\xc4\xc4", _WIDE)
    if encoding is None:
        return _detected(blocks)
    return blocks if codecs.lookup(encoding).name == "utf-8" else _recoded(blocks, encoding)


def decoded(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def has_bad_bytes(text: str) -> bool:
    return not text.isascii() and bool(_NOT_UTF8.search(text))


def storable(text: str) -> str:
    """Return the text with each invalid byte written as a backslash escape."""
    return text.encode(errors="backslashreplace").decode()


def _detect(sample: bytes, candidates: Iterable[str]) -> str | None:
    import chardet  # slow to load, and not needed for ASCII or valid UTF-8

    found = chardet.detect(
        sample, include_encodings=candidates, no_match_encoding=None, empty_input_encoding="cp1252"
    )["encoding"]
    return found and codecs.lookup(found).name


def _detected(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the blocks as UTF-8. The first that is not ASCII shows whether they already are."""
    encoding = None
    for block in blocks:
        if encoding != "utf-8" and not block.isascii():
            sample = _words(block) if encoding else _sample(block)
            encoding = "utf-8" if sample is None else _detect(sample, _ACCEPTED + _REFUSED)
            if encoding not in _ACCEPTED:
                raise UnreadableError("it does not look like UTF-8 or Windows-1252. Set encoding=")
        yield from _recoded([block], "cp1252") if encoding == "cp1252" else [block]


def _sample(block: bytes) -> bytes | None:
    """Return the bytes to show chardet, or None if the block is valid UTF-8."""
    is_whole = len(block) < MIB  # or else it may end within a character
    with suppress(UnicodeDecodeError):
        codecs.utf_8_decode(block, "strict", is_whole)
        return None
    text, size = codecs.utf_8_decode(block, "ignore", is_whole)
    invalid = size - len(text.encode())
    valid = re.sub(r"[\0-\x7f]+", "", text)  # to chardet, one invalid byte would rule out UTF-8
    return valid.encode() if len(valid) >= invalid else _words(block)


def _words(block: bytes) -> bytes:
    lines = b"\n".join(line for line in block.splitlines() if not line.isascii())
    return b" ".join(word[0] for word in re.finditer(_WORDS, lines))


def _recoded(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        raise UnreadableError(
            f"it is truncated or not {encoding} ({error}). Set encoding="
        ) from error


def whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield blocks that each end with a whole line."""
    begun = b""
    for block in blocks:
        block = begun + block
        # A final CR may be half of a CRLF.
        end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
        block, begun = block[:end], block[end:]
        check_row_size(len(begun))
        if block:
            check_row_size(next(_LINE_END.finditer(block)).start())
            yield block
    if begun := begun.rstrip(b"\r\x1a"):  # old tools end a file with Ctrl-Z
        yield begun + b"\n"


def with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def first_lines(block: bytes, count: int) -> list[bytes]:
    """Return a block's first lines, each with its own line end."""
    size = _HEAD_BYTES
    while len(lines := block[:size].splitlines(keepends=True)) <= count and size < len(block):
        size *= 8
    return lines[:count]
