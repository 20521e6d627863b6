"""What sqlglot and DuckDB said of each table's SQL, kept so that the next build need not ask again.

Only pure work is kept, under a hash of all its arguments. The project is still imported and hashed
every time, and nothing here decides what is stale. The file counts only while its bytes are whole,
and Python, this package and its libraries are the same files as when it was written.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import msgspec
from xxhash import xxh3_128_digest

from lakehouse.hashing import hash_of

T = TypeVar("T")
Results = dict[str, bytes]  # encoded, by the hash of their arguments

_LIBRARIES = ("duckdb", "_duckdb", "sqlglot", "polars", "pyarrow", "msgspec")
_CHECKSUM_BYTES = 16


class Memo:
    """The results for one table. `used` has those that were asked for, and so are worth keeping."""

    def __init__(self, earlier: Results) -> None:
        self._earlier, self.used = earlier, Results()

    def recall(self, kind: type[T], arguments: object, work: Callable[[], T]) -> T:
        """Return what `work` gives, which must follow from `arguments` alone. No error is kept."""
        key = hash_of(msgspec.to_builtins(arguments))
        if key not in self.used:
            self.used[key] = self._earlier.get(key) or msgspec.msgpack.encode(work())
        return msgspec.msgpack.decode(self.used[key], type=kind)


class MemoFile:
    """Each table's results, as a file has them. One that cannot be read or written is no fault."""

    def __init__(self, path: Path) -> None:
        self._path, self._installation = path, hash_of(sys.version, *_installed_files()).encode()
        self.tables: dict[str, Results] = {}
        with suppress(OSError):
            content = path.read_bytes()
            body = content[_CHECKSUM_BYTES:]
            if content == self._with_checksum(body):
                self.tables = msgspec.msgpack.decode(body)

    def write(self, tables: dict[str, Results]) -> None:
        """Replace the results, if they differ. A torn write only fails its checksum."""
        if tables != self.tables:
            with suppress(OSError):
                self._path.write_bytes(self._with_checksum(msgspec.msgpack.encode(tables)))

    def _with_checksum(self, body: bytes) -> bytes:
        return xxh3_128_digest(self._installation + body) + body


def _installed_files() -> Iterator[tuple[str, int, int, int]]:
    """Yield the path, size and times of our modules, each library's first, and DuckDB's add-ons."""
    paths = [spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    for root in (Path(__file__).parents[2], os.path.expanduser("~/.duckdb/extensions")):
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            paths += [os.path.join(folder, name) for name in names]
    for path in sorted(paths):
        with suppress(OSError):
            found = os.stat(path)
            yield path, found.st_size, found.st_mtime_ns, found.st_ctime_ns
