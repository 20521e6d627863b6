"""Looking at what an extract reads. Nothing there is ever written."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from lakehouse.hashing import hash_of
from lakehouse.quoting import literal
from lakehouse.tables.extract import Extract

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def file_stamps(globs: Iterable[str]) -> dict[str, str]:
    """Return the files that match, each with a text that changes whenever its bytes may."""
    found = {}
    for pattern in globs:
        for path in glob.glob(pattern, recursive=True, include_hidden=True) or [pattern]:
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.stat(path)
                found[path] = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return dict(sorted(found.items()))


def stamp_of(extract: Extract) -> str:
    """Return a hash that changes whenever one of its files may have."""
    return hash_of(list(file_stamps(extract.files).items()))


@contextmanager
def opened(
    extract: Extract, zone: str, now: datetime | None = None, **limits: Any
) -> Iterator["DuckDBPyConnection"]:
    """Yield a connection that can read an extract's relation."""
    import duckdb  # slow to import, and not needed while the files are as they were

    with duckdb.connect(config={"autoinstall_known_extensions": "false", **limits}) as db:
        moment = f"{literal((now or datetime.now(UTC)).isoformat())}::TIMESTAMPTZ"
        db.execute(f"SET TimeZone = {literal(zone)}; SET enable_progress_bar = false")
        for statement in (f"SET VARIABLE now = {moment}", *extract.setup):
            db.execute(statement)
        yield db


def column_types(db: "DuckDBPyConnection", extract: Extract) -> dict[str, str]:
    """Return the columns that an extract's relation has now."""
    found = db.execute(f"DESCRIBE FROM {extract.relation}").fetchall()
    return {name: kind for name, kind, *_ in found}
