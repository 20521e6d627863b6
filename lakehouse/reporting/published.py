"""Read access to one release as data frames, for a program that must always get the same rows."""

import logging
from collections.abc import Sequence
from datetime import UTC, date, datetime
from os import PathLike

import polars as pl
import pyarrow as pa

from lakehouse.errors import UsageError
from lakehouse.settings import Settings, read_settings
from lakehouse.storage.metadata.log import ReleaseLog
from lakehouse.storage.metadata.opening import open_log
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Pin
from lakehouse.tables.durations import parse_day
from lakehouse.tables.inputs import Named, name_of

logger = logging.getLogger(__name__)


class PublishedRelease:
    """One release, as `open_release` returns it. Only a rewrite changes its rows or their order."""

    def __init__(self, settings: Settings, log: ReleaseLog, release: Release) -> None:
        self._settings, self._log, self._release = settings, log, release

    def __repr__(self) -> str:
        return f"<release {self.number} of {self._settings.lake_path}>"

    @property
    def number(self) -> int:
        return self._release.number

    @property
    def tables(self) -> list[str]:
        return list(self._release.manifest.tables)

    def scan(
        self, table: Named | str, *, first: date | str | None = None, last: date | str | None = None
    ) -> pl.LazyFrame:
        """Return a table as a lazy frame, with times in UTC.

        `first` and `last` keep only the partitions that start on those days or between them.
        """
        table = name_of(table)
        keys, state = self._release.published_keys(table), self._release.table(table)
        if state.header.retired:
            raise UsageError(state.header.retired, table=table)
        if (first or last) and not state.header.grain:
            problem = f"{table} has no partitions to choose from. Filter the frame instead."
            raise UsageError(problem, table=table)
        first = parse_day(first or date.min, table, "first")
        last = parse_day(last or date.max, table, "last")
        chosen = [key for key in keys if key.starts_between(first, last)]
        return state.rows(self._release.store, chosen).lazy()

    def polars(
        self, table: Named | str, *, first: date | str | None = None, last: date | str | None = None
    ) -> pl.DataFrame:
        """Return the rows that `scan` selects as a Polars frame."""
        return self.scan(table, first=first, last=last).collect()

    def arrow(
        self, table: Named | str, *, first: date | str | None = None, last: date | str | None = None
    ) -> pa.Table:
        """Return the rows that `scan` selects as an Arrow table."""
        return self.polars(table, first=first, last=last).to_arrow()

    def pin(
        self, name: str, *, tables: Named | str | Sequence[Named | str] = (), note: str = ""
    ) -> None:
        """Record a consumer of some tables, or of all, so that this release is kept."""
        if isinstance(tables, str) or not isinstance(tables, Sequence):
            tables = [tables]
        names = tuple(map(name_of, tables))
        for table in names:
            self._release.published_keys(table)  # raises if the release lacks it
        with self._log.lease():
            number = self._log.readable(self.number).number
            self._log.pin(name, Pin(number, names, note, self._settings.who, datetime.now(UTC)))


def open_release(
    release: int | str | None = None,
    *,
    lake: str | PathLike[str] | None = None,
    env: str | None = None,
) -> PublishedRelease:
    """Open a release by its number or by the name of a pin. The default is the current one.

    Args:
        lake: Its folder or bucket address. By default, the one that the settings name.
        env: Open this environment instead, as it was last built. It cannot be pinned.
    """
    settings = read_settings(env=env, **({"lake": lake} if lake else {}))
    log = open_log(settings)
    if release is not None and str(release) in log.environments():
        problem = f"{release} is a candidate, which may yet change. Publish it first, or give env=."
        raise UsageError(problem, value=release)
    chosen = log.chosen(release)
    for each in chosen.manifest.rewrites:
        logger.warning(
            "Release %d was rewritten by %s: %s", chosen.number, each.action, each.reason
        )
    return PublishedRelease(settings, log, chosen)
