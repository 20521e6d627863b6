"""Fuzz the readers with damaged copies of the tests' files, under a cap on memory and time.

python -m lakehouse_tests.soaks.readers [CASES]
"""

import faulthandler
import resource
import sys
from collections import Counter
from random import Random

from lakehouse.sources.formats.limits import UnreadableError
from lakehouse_tests.sources.formats import test_dialects, test_formats
from lakehouse_tests.sources.reading import read

_SEEDS = [
    *((name, content, test_formats.COLUMNS) for name, content in test_formats.ORDINARY.items()),
    *((name, each[0], test_dialects.COLUMNS) for name, each in test_dialects.REPORTS.items()),
    *((name, *each[:2]) for name, each in test_dialects.AMBIGUOUS.items()),
]
_PIECES = [
    *(bytes([mark]) for mark in b"\"',;\t\n\r\\{}[]:\0\xff\x1f*$%e9"),
    *(b"Total", b"\xef\xbb\xbf", b"1e999", b"null", b"\\ud800", b"9" * 50, b"\n\n", b'""'),
]
_SETTINGS = [{}] * 6 + [{"escape": "\\"}, {"quote": ""}, {"header_rows": 2}, {"header_rows": 0}]
_MAX_BYTES, _MAX_SECONDS = 2 << 30, 20


def damaged(content, random):
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(random.randint(1, 4)):
        at, other = (random.randrange(len(content) + 1) for _ in range(2))
        pieces = [random.choice(_PIECES), random.randbytes(1), content[other : other + 30], b""]
        content[at : at + random.choice([0, 0, 1, 1, 8])] = random.choice(pieces)
    return bytes(content)


def run_case(seed):
    """Read one damaged file. It is refused with a reason, or each of its lines is accounted for."""
    random = Random(seed)
    name, content, columns = random.choice(_SEEDS)
    content, settings = damaged(content, random), random.choice(_SETTINGS)
    try:
        found = read(name, content, columns, **settings)
    except UnreadableError:
        return "refused"
    lines, dialect = [*found.lines, *found.problems], found.reading.dialect
    assert len(lines) == len(set(lines)) == found.bronze.height
    is_plain = content.isascii() and not set(content) & set(b'"\\\0\x1a')  # a row is a line
    if dialect.format == "csv" and is_plain:
        filled = [
            line
            for line in content.decode().replace("\r", "\n").split("\n")
            if line.replace(dialect.separator, "").strip()
        ]
        counted = len(lines) + found.reading.skipped.total() + dialect.header_rows
        assert len(filled) <= counted, (name, content, settings)
    return "read"


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 20_000):
        faulthandler.dump_traceback_later(_MAX_SECONDS, exit=True)
        try:
            outcomes[run_case(seed)] += 1
        except BaseException as error:  # Polars panics with one that is not an Exception
            outcomes["failed"] += 1
            print(f"seed {seed}: {error!r}"[:300])
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < _MAX_BYTES, seed
    print(dict(outcomes))
    sys.exit(bool(outcomes["failed"]))
