"""The live path: a loop of builds, each of what has just landed."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta

import duckdb

from lakehouse.engine.build import BuildResult, build
from lakehouse.engine.plan.scope import NO_DAYS, Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import ServiceError, one_line
from lakehouse.operations.maintain import maintain
from lakehouse.sources.connectors import connector_for

_TRANSIENT = (OSError, ServiceError, duckdb.IOException, duckdb.OutOfMemoryException)
_PAUSE = 0.05  # seconds, if no source can be listed
_AGAIN_AFTER = 5  # seconds, after a fault, and between pulls from a database
_TIDY_EVERY = 200  # deliveries


def watch(
    workspace: Workspace, tables: tuple[str, ...], quiet_for: timedelta
) -> Iterator[BuildResult | None]:
    """Yield the result of each build, or None each time that nothing has landed.

    It leaves alone what was stale already, so that it never sets out on a backfill.
    """
    sources = {
        n: connector_for(s, workspace.settings)
        for n, s in workspace.project.sources.items()
        if n in tables
    }
    pauses = [connector.list_every for connector in sources.values()]
    pause = max(filter(None, pauses), default=_PAUSE)
    pulls = None in pauses  # only a poll can tell whether such a source has anything new
    expires = workspace.project.keep_releases is not None
    handled = workspace.log.latest_number()
    seen: set[tuple[str, str, str]] = set()  # source, file and version, at the last build
    due = 0.0  # when to build, even if nothing is seen to land
    untidy = 0  # deliveries since the last compaction
    while True:
        start, result = time.monotonic(), None
        try:
            landed = {
                (n, f.name, f.etag) for n in sources for f in sources[n].list_files(quiet_for)
            }
            landed |= {(name, "", str(connector.version())) for name, connector in sources.items()}
            if landed != seen or due <= start:
                before = workspace.log.latest_number()
                result = build(workspace, Scope(tables, NO_DAYS, quiet_for, follows=handled))
                untidy += max(len(result.releases), len(landed - (seen or landed)))
                handled, seen = before, landed
                due = time.monotonic() + _AGAIN_AFTER if pulls or result.outages else math.inf
            if untidy >= _TIDY_EVERY:
                untidy = 0
                maintain(workspace, dry_run=False, vacuums=expires)
        except _TRANSIENT as error:
            yield BuildResult("", outages=(f"I/O error: {one_line(error)}",))
            time.sleep(_AGAIN_AFTER)
            continue
        rest = max(pause, time.monotonic() - start)  # a long listing rests as long
        yield result
        time.sleep(0 if result else rest)
