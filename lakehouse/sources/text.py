"""Any text file as UTF-8 with plain line ends.

Bytes that are not valid in a UTF-8 file are passed on, so that only their rows are rejected.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from lakehouse.sources.limits import Unreadable, check_row_size

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")
# Western text has few accents in a row. Other scripts have little else.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|(?!(.)\1)[\xa1-\xff]{4}")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def utf8_lines(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Blocks that each end with a whole line."""
    return whole_lines(utf8(blocks, encoding))


def utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    first = next(blocks, b"")
    marked = next((name for mark, name in _MARKS.items() if first.startswith(mark)), None)
    encoding = marked or encoding or _wide_encoding(first)
    blocks = chain([first.removeprefix(codecs.BOM_UTF8)], blocks)
    if encoding is None:
        return _utf8_or_windows(blocks)
    return blocks if codecs.lookup(encoding).name == "utf-8" else _recoded(blocks, encoding)


def decoded(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def has_bad_bytes(text: str) -> bool:
    return not text.isascii() and bool(_NOT_UTF8.search(text))


def storable(text: str) -> str:
    """Text with whatever is not a character spelt out."""
    return text.encode(errors="backslashreplace").decode()


def _wide_encoding(first: bytes) -> str | None:
    """UTF-16 with no mark has a zero in every other byte."""
    even, odd = first[:2000:2], first[1:2000:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > odd.count(0) else None


def _recoded(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        raise Unreadable(f"it is truncated or not {encoding} ({error}). Set encoding=") from error


def _utf8_or_windows(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The first block that is not plain ASCII settles which."""
    for block in blocks:
        if block.isascii():
            yield block
            continue
        rest = chain([block], blocks)
        text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(
            block + b"\n" * (len(block) < 2**20)
        )
        bad = len(_NOT_UTF8.findall(text))
        if not bad or len(_UTF8_SEQUENCE.findall(block)) >= bad:
            yield from rest
        else:
            yield from map(_from_windows, rest)


def _from_windows(block: bytes) -> bytes:
    if _NOT_WESTERN.search(block):
        raise Unreadable("it is not UTF-8, and does not look like Windows-1252. Set encoding=")
    return block.decode("cp1252").encode()


def whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    begun = b""
    for block in blocks:
        block = begun + block
        # A final CR may be half of a CRLF.
        end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
        block, begun = block[:end], block[end:]
        check_row_size(len(begun))
        if block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
            check_row_size(block.find(b"\n"))
            yield block
    if begun := begun.rstrip(b"\r\x1a"):  # old tools end a file with Ctrl-Z
        yield begun + b"\n"
