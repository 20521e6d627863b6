"""A prefix in a bucket on S3, Azure or Google Cloud Storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import from_url

from lakehouse.errors import StorageError, one_line
from lakehouse.storage.io.providers import PROVIDERS, is_plain_http

_TIME_OUT = timedelta(seconds=30)  # without a byte
_LONGEST = timedelta(hours=6)  # a large delivery comes in one request
_RETRIED_FOR = timedelta(seconds=60)
_MOST_RETRIES = 40  # more than fit in that time


@dataclass(frozen=True)
class BucketObject:
    """One object's metadata. Its name is relative to the client's prefix."""

    name: str
    size: int
    modified_at: datetime
    etag: str  # changes with its bytes


class InvalidKeyError(StorageError):
    """A listing has a key that obstore cannot address. The message names it."""


class BucketClient:
    """Reads and writes the objects under one prefix. It raises StorageError for a failed request.

    obstore pages the listings, and retries throttling and time-outs.
    """

    def __init__(self, url: str) -> None:
        self.url, self.scheme = url, url.partition("://")[0]
        self._provider = PROVIDERS[self.scheme]
        config: Any = self._provider.options()
        is_plain = is_plain_http(config)
        allow_http = "aws_allow_http" if self.scheme == "s3" else "allow_http"
        self.options: dict[str, str] = {**config, allow_http: str(is_plain).lower()}
        self.polars_options: dict[str, Any] = self.options | {
            "max_retries": _MOST_RETRIES,
            "retry_timeout_ms": _RETRIED_FOR // timedelta(milliseconds=1),
        }
        client: Any = {"allow_http": is_plain, "read_timeout": _TIME_OUT, "timeout": _LONGEST}
        retries: Any = {"max_retries": _MOST_RETRIES, "retry_timeout": _RETRIED_FOR}
        with self._storage_errors(""):
            self._store = from_url(url, config=config, client_options=client, retry_config=retries)

    def find(self, name: str) -> BucketObject | None:
        try:
            with self._storage_errors(name):
                return _object(obstore.head(self._store, name))
        except FileNotFoundError:
            return None

    def list(self, folder: str) -> Iterator[BucketObject]:
        with self._storage_errors(folder):
            for page in obstore.list(self._store, folder or None, chunk_size=1000):
                yield from map(_object, page)

    def check_keys_in(self, folder: str) -> None:
        """Raise InvalidKeyError if a key is invalid at this level, as `folder//name` is."""
        with self._storage_errors(folder):
            obstore.list_with_delimiter(self._store, folder or None)

    def blocks(self, name: str, *, etag: str | None = None) -> Iterator[bytes]:
        """Stream an object. Raises FileNotFoundError if it is gone, or no longer has `etag`."""
        with self._storage_errors(name):
            try:
                reply = obstore.get(self._store, name, options={"if_match": etag} if etag else None)
            except exceptions.PreconditionError:
                raise FileNotFoundError(name) from None
            yield from map(bytes, reply.stream())

    def read_range(self, name: str, start: int, end: int) -> bytes:
        with self._storage_errors(name):
            return bytes(obstore.get_range(self._store, name, start=start, end=end))

    def put(self, name: str, content: bytes | Path) -> None:
        with self._storage_errors(name):
            obstore.put(self._store, name, content)

    def put_if_absent(self, name: str, content: bytes) -> bool:
        with self._storage_errors(name):
            try:
                obstore.put(self._store, name, content, mode="create", use_multipart=False)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True

    def delete(self, name: str) -> None:
        with self._storage_errors(name):
            obstore.delete(self._store, name)

    @contextmanager
    def _storage_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except exceptions.InvalidPathError as error:
            detail = repr(str(error).partition("\n\nDebug")[0])[1:-1]  # so that a tab shows
            raise InvalidKeyError(
                f"A key under {self.url}/{name} cannot be read. {detail}. Rename or delete it: no "
                "key may have a doubled slash, a control character, or a part that is . or .."
            ) from error
        except exceptions.BaseError as error:
            raise StorageError(
                f"{self.url}/{name} is out of reach: {one_line(error)[:400]}. "
                f"Check the bucket and the {self._provider.variables} variables."
            ) from error


def _object(found: Any) -> BucketObject:
    return BucketObject(found["path"], found["size"], found["last_modified"], found["e_tag"] or "")
