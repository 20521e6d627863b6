"""A bucket as a file system for DuckDB, whose own needs an extension to be downloaded."""

from collections.abc import Callable
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from glob import has_magic
from itertools import takewhile
from threading import get_ident
from typing import Any

from lakehouse.buckets import Bucket, Object
from lakehouse.installation import missing_extra

try:
    from fsspec import AbstractFileSystem
except ImportError:
    raise missing_extra("s3", "An s3:// address") from None

_READ_WHOLE = 1 << 20  # one request for that many bytes costs less than three for fewer


class BucketFiles(AbstractFileSystem):  # type: ignore[misc]
    """It serves one connection, which reads one release, so no answer goes out of date."""

    protocol = "s3"
    cachable = False

    def __init__(self, bucket: Bucket) -> None:
        super().__init__()
        self._bucket = bucket
        self._object, self._matches = cache(self._find), cache(self._match)
        self._whole = lru_cache(maxsize=16)(lambda name: b"".join(bucket.blocks(name)))

    def glob(self, path: str) -> list[str]:
        """DuckDB takes each path of a view for a pattern, which would cost a request a file."""
        return self._matches(self._name(path)) if has_magic(path) else [path]

    def info(self, path: str, **_: Any) -> dict[str, object]:
        return {"name": path, "size": self._object(self._name(path)).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return self._object(self._name(path)).modified_at

    def _open(self, path: str, *_: Any, **__: Any) -> "_File":
        name = self._name(path)
        if (size := self._object(name).size) <= _READ_WHOLE:
            content = self._whole(name)
            return _File(size, lambda start, end: content[start:end])
        return _File(size, lambda start, end: self._bucket.between(name, start, end))

    def _name(self, path: str) -> str:
        url, inside = f"s3://{path.removeprefix('s3://')}", f"{self._bucket.url}/"
        if not url.startswith(inside):
            raise PermissionError(f"{url} is outside the lake")
        return url.removeprefix(inside)

    def _find(self, name: str) -> Object:
        if (found := self._bucket.find(name)) is None:
            raise FileNotFoundError(f"{self._bucket.url}/{name}")
        return found

    def _match(self, pattern: str) -> list[str]:
        folder = "/".join(takewhile(lambda part: not has_magic(part), pattern.split("/")))
        names = (each.name for each in self._bucket.under(folder))
        return [f"{self._bucket.url}/{name}" for name in names if fnmatchcase(name, pattern)]


class _File:
    """DuckDB's threads share a file, so a read starts where its own thread has just sought."""

    def __init__(self, size: int, between: Callable[[int, int], bytes]) -> None:
        self._size, self._between = size, between
        self._position, self._sought = 0, dict[int, int]()

    def seek(self, position: int) -> None:
        self._position = self._sought[get_ident()] = position

    def tell(self) -> int:
        return self._position

    def read(self, count: int) -> bytes:
        if (start := self._sought.pop(get_ident(), None)) is None:  # it is being read in order
            start, self._sought = self._position, {}
        end = self._position = max(start, min(start + count, self._size))
        return self._between(start, end) if start < end else b""

    def close(self) -> None:
        pass
