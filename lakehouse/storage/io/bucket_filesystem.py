"""A bucket as a file system for DuckDB, whose own needs an extension to be downloaded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from glob import has_magic
from itertools import takewhile
from threading import get_ident
from typing import Any

from fsspec import AbstractFileSystem

from lakehouse.storage.io.bucket_client import BucketClient, BucketObject
from lakehouse.storage.io.store import OnError

_READ_WHOLE = 1 << 20  # one request for that many bytes costs less than three for fewer


class BucketFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Serves one connection, which reads one release, so what it caches never goes out of date."""

    cachable = False

    def __init__(self, client: BucketClient, on_error: OnError) -> None:
        super().__init__()
        self.protocol, self._client, self._on_error = client.scheme, client, on_error
        self._object, self._matches = cache(self._find), cache(self._match)
        self._whole = lru_cache(maxsize=16)(self._read)

    def glob(self, path: str) -> list[str]:
        """Expand a pattern. DuckDB passes plain paths too, which must not cost a request each."""
        return self._matches(path) if has_magic(path) else [path]

    def info(self, path: str, **_: Any) -> dict[str, object]:
        return {"name": path, "size": self._object(path).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return self._object(path).modified_at

    def _open(self, path: str, *_: Any, **__: Any) -> "_File":
        if (size := self._object(path).size) <= _READ_WHOLE:
            content = self._whole(path)
            return _File(size, lambda start, end: content[start:end])
        return _File(size, partial(self._read, path))

    def _read(self, path: str, *span: int) -> bytes:
        with self._request(path) as name:
            client = self._client
            return client.read_range(name, *span) if span else b"".join(client.blocks(name))

    def _find(self, path: str) -> BucketObject:
        with self._request(path) as name:
            if (found := self._client.find(name)) is None:
                raise FileNotFoundError(f"{self._client.url}/{name}")
            return found

    def _match(self, path: str) -> list[str]:
        with self._request(path) as pattern:
            folder = "/".join(takewhile(lambda part: not has_magic(part), pattern.split("/")))
            names = (each.name for each in self._client.list(folder))
            return [f"{self._client.url}/{name}" for name in names if fnmatchcase(name, pattern)]

    @contextmanager
    def _request(self, path: str) -> Iterator[str]:
        """Provide a path's name within the lake, and report any error before DuckDB hides it."""
        scheme, inside = f"{self.protocol}://", f"{self._client.url}/"
        url = scheme + path.removeprefix(scheme)
        try:
            if not url.startswith(inside):
                raise PermissionError(f"{url} is outside the lake")
            yield url.removeprefix(inside)
        except Exception as error:
            self._on_error(error)
            raise


class _File:
    """An open object. DuckDB's threads share it, so each thread's seek is kept apart."""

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
