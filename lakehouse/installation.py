"""What is installed: this package, where it came from, and the libraries that shape rows."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from lakehouse.errors import UsageError

_LIBRARIES = ("lakehouse", "duckdb", "polars", "pandera", "pyarrow", "deltalake", "sqlglot")
BUCKET_EXTRAS = {"s3": "s3", "az": "azure", "gs": "gcs"}  # by an address's scheme


@cache
def library_versions() -> dict[str, str]:
    """Return the versions that a release records."""
    from importlib.metadata import distribution  # slow to import

    found = {name: distribution(name).version for name in _LIBRARIES}
    return {"python": platform.python_version(), **found}


def requirement(extra: str = "") -> str:
    """Return a pip requirement by URL, since the package's name on an index could be anyone's."""
    from importlib.metadata import distribution

    origin = json.loads(distribution("lakehouse").read_text("direct_url.json") or "{}")
    url = origin.get("url", "file:///path/to/lakehouse")
    if version_control := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # older versions of pip want a host
        url = f"{version_control['vcs']}+{url}@{version_control['commit_id']}"
    return f"lakehouse[{extra}] @ {url}" if extra else f"lakehouse @ {url}"


def missing_extra(extra: str, purpose: str) -> UsageError:
    """Return the error that says how to install an optional dependency."""
    return UsageError(f"{purpose} needs the extra '{extra}': pip install \"{requirement(extra)}\"")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Raise the error that says how to install an extra, if an import fails meanwhile."""
    try:
        yield
    except ImportError:
        raise missing_extra(extra, purpose) from None


def require_bucket_extra(url: str) -> None:
    """Raise UsageError unless the libraries that reach a bucket's address are installed."""
    if not (find_spec("obstore") and find_spec("fsspec")):
        scheme = url.partition("://")[0]
        raise missing_extra(BUCKET_EXTRAS[scheme], f"An address in {scheme}://")
