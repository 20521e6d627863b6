"""The live path: a loop of builds, each of what has just landed."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta

import duckdb

from lakehouse.engine.build import build
from lakehouse.engine.recovery.maintain import maintain
from lakehouse.engine.result import BuildResult
from lakehouse.engine.scan import landed_files
from lakehouse.engine.scope import NO_DAYS, Scope
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import ServiceError, one_line
from lakehouse.settings import is_local
from lakehouse.tables.source import Source

_PASSING = (OSError, ServiceError, duckdb.IOException, duckdb.OutOfMemoryException)
_LOOK_EVERY, _LOOK_AT_S3_EVERY = 0.05, 1  # seconds. S3 charges for each listing
_AGAIN_AFTER = 5  # seconds, after a fault, and between pulls from a database
_TIDY_EVERY = 200  # deliveries


def watch(
    workspace: Workspace, tables: tuple[str, ...], settle: timedelta
) -> Iterator[BuildResult | None]:
    """The result of each build, or None each time that nothing has landed.

    It leaves alone what was stale already, so that it never sets out on a backfill.
    """
    sources = [t for t in map(workspace.project.tables.get, tables) if isinstance(t, Source)]
    pulls, expires = any(s.database for s in sources), workspace.project.keep_releases is not None
    handled, seen = workspace.log.latest_number(), set[tuple[str, str, str]]()
    pause = _LOOK_EVERY if is_local(str(workspace.settings.landing_path)) else _LOOK_AT_S3_EVERY
    due, untidy = 0.0, 0
    while True:
        start, result = time.monotonic(), None
        try:
            files = ((s, f) for s in sources for f in landed_files(s, workspace.settings, settle))
            landed = {(source.name, file.name, file.stamp) for source, file in files}
            if landed != seen or due <= start:
                before = workspace.log.latest_number()
                result = build(workspace, Scope(tables, NO_DAYS, settle, follows=handled))
                untidy += max(len(result.releases), len(landed - (seen or landed)))
                handled, seen = before, landed
                due = time.monotonic() + _AGAIN_AFTER if pulls or result.outages else math.inf
            if untidy >= _TIDY_EVERY:
                untidy = 0
                maintain(workspace, dry_run=False, sweeps=expires)
        except _PASSING as error:
            yield BuildResult("", outages=(f"The machine failed: {one_line(error)}",))
            time.sleep(_AGAIN_AFTER)
            continue
        rest = max(pause, time.monotonic() - start)  # a long listing rests as long
        yield result
        time.sleep(0 if result else rest)
