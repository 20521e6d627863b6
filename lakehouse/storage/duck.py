"""DuckDB connections that act the same on every machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from lakehouse.errors import StorageError
from lakehouse.quoting import literal

# An extension that cannot be downloaded should fail at once, not after a time-out.
_OFFLINE = {"autoinstall_known_extensions": "false"}


def connect(
    timezone: str, *, file: Path | None = None, memory: int | None = None, spill: Path | None = None
) -> duckdb.DuckDBPyConnection:
    config: dict[str, Any] = {**_OFFLINE, "python_enable_replacements": "false"}
    if memory:
        config["memory_limit"] = f"{memory}B"
    if spill:
        config["temp_directory"] = str(spill)
    connection = duckdb.connect(str(file or ":memory:"), config=config)
    connection.execute(  # text comes out as Polars keeps it
        f"SET GLOBAL TimeZone = {literal(timezone)}; SET enable_progress_bar = false; "
        "SET arrow_output_version = '1.4'; SET produce_arrow_string_view = true"
    )
    return connection


@contextmanager
def lake_faults() -> Iterator[None]:
    """DuckDB reads S3 through Python, and hands on whatever goes wrong there as a plain error."""
    try:
        yield
    except duckdb.Error as error:
        first, *lines = str(error).strip().splitlines() or [""]
        if "Traceback (most recent call last)" not in first:
            raise
        cause = next((line for line in lines if not line.startswith(" ")), "")[:400]
        if cause.startswith("FileNotFoundError"):
            raise duckdb.IOException(f"A parquet file is missing. {cause}") from error
        raise StorageError(f"The lake is out of reach. {cause}") from error
