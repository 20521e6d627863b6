"""A prefix in an S3 bucket. Credentials and the endpoint come from the usual AWS_* variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from glob import has_magic
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception_message, stop_after_attempt

from lakehouse.errors import StorageError, missing_extra, one_line

try:
    import obstore
    from fsspec.asyn import sync
    from obstore import exceptions
    from obstore.fsspec import FsspecStore
    from obstore.store import S3Store
except ImportError:
    raise missing_extra("s3", "An s3:// address") from None

_PASSED_ON = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION", "ENDPOINT_URL")
_TIME_OUT = timedelta(seconds=30)  # without a byte
_LONGEST = timedelta(hours=6)  # a large delivery comes in one request
_RETRIES: Any = {
    "max_retries": 8,
    "retry_timeout": timedelta(seconds=90),
    "backoff": {
        "init_backoff": timedelta(milliseconds=50),
        "max_backoff": timedelta(seconds=5),
        "base": 2,
    },
}


@dataclass(frozen=True)
class Object:
    name: str
    size: int
    modified_at: datetime
    tag: str  # changes with its bytes


class _FileSystem(FsspecStore):
    protocol = "s3"  # a pattern finds nothing unless the class itself says so
    cachable = False

    def __init__(self, **settings: Any) -> None:
        """It serves one connection, which reads one release, so no answer goes out of date."""
        super().__init__(**settings)
        self._matches = cache(partial(sync, self.loop, self._glob))
        self._facts = cache(partial(sync, self.loop, self._info))

    def glob(self, path: str) -> Any:
        """DuckDB takes each path of a view for a pattern, which would cost a request a file."""
        return self._matches(path) if has_magic(path) else [path]

    def info(self, path: str, **_: Any) -> Any:
        return self._facts(path)

    def _open(self, path: str, *arguments: Any, **options: Any) -> Any:
        self._facts(path)  # a file that fails halfway through opening complains as it is collected
        return super()._open(path, *arguments, **options)

    def modified(self, path: str) -> Any:
        return self._facts(path)["last_modified"]


class Bucket:
    """obstore pages its listings, and retries throttling and time-outs."""

    def __init__(self, url: str) -> None:
        self.url = url
        given = {f"aws_{name.lower()}": os.getenv(f"AWS_{name}") for name in _PASSED_ON}
        config: Any = {name: value for name, value in given.items() if value}
        is_plain = config.get("aws_endpoint_url", "").startswith("http://")
        self.options: dict[str, str] = {**config, "aws_allow_http": str(is_plain).lower()}
        self._settings: Any = {
            "config": config,
            "client_options": {
                "allow_http": is_plain,
                "read_timeout": _TIME_OUT,
                "timeout": _LONGEST,
            },
            "retry_config": _RETRIES,
        }
        with self._faults(""):
            self._store = S3Store.from_url(url, **self._settings)

    def filesystem(self) -> Any:
        return _FileSystem(**self._settings)

    def find(self, name: str) -> Object | None:
        try:
            with self._faults(name):
                return _object(obstore.head(self._store, name))
        except FileNotFoundError:
            return None

    def under(self, folder: str) -> Iterator[Object]:
        with self._faults(folder):
            for page in obstore.list(self._store, folder or None, chunk_size=1000):
                yield from map(_object, page)

    def blocks(self, name: str, *, tag: str | None = None) -> Iterator[bytes]:
        """With a tag, an object that has changed since is as one that is gone."""
        with self._faults(name):
            try:
                reply = obstore.get(self._store, name, options={"if_match": tag} if tag else None)
            except exceptions.PreconditionError:
                raise FileNotFoundError(name) from None
            yield from map(bytes, reply.stream())

    def put(self, name: str, content: bytes | Path) -> None:
        with self._faults(name):
            obstore.put(self._store, name, content)

    def put_if_absent(self, name: str, content: bytes) -> bool:
        """obstore does not send a conditional put again if its connection fails. We may."""
        again = Retrying(
            retry=retry_if_exception_message(match=".*HTTP error"),
            stop=stop_after_attempt(3),
            reraise=True,
        )
        with self._faults(name):
            try:
                again(obstore.put, self._store, name, content, mode="create", use_multipart=False)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True

    def delete(self, name: str) -> None:
        with self._faults(name):
            obstore.delete(self._store, name)

    @contextmanager
    def _faults(self, name: str) -> Iterator[None]:
        try:
            yield
        except exceptions.BaseError as error:
            raise StorageError(
                f"{self.url}/{name} is out of reach: {one_line(error)[:400]}. "
                "Check the bucket and the AWS_* variables."
            ) from error


def _object(found: Any) -> Object:
    return Object(found["path"], found["size"], found["last_modified"], found["e_tag"] or "")
