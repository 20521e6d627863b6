"""Probes: a quick test of each link in the pipeline, from the sources to a query on gold."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from uuid import uuid4

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import one_line
from lakehouse.sources.connectors import connector_for
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.io.store import TEMPORARY
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.source import Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probe:
    """The result of testing one link."""

    name: str
    ok: bool | None  # None if it does not apply
    detail: str
    seconds: float


class ProbeError(Exception):
    """A probe found that its link does not work."""


class NotInUseError(Exception):
    """A probe found that its link is not set up, which does not count as a failure."""


def probe(workspace: Workspace, daemon: Callable[[], str]) -> list[Probe]:
    """Test each link, in the order in which data flows. `daemon` tests Dagster's daemon."""
    sources = workspace.project.sources
    tests: dict[str, Callable[[], str]] = {
        **{f"{name} reachable": partial(_source, workspace, s) for name, s in sources.items()},
        "lake writable": partial(_writable, workspace),
        "release readable": partial(_readable, workspace),
        "daemon alive": daemon,
        "gold answers": partial(_answers, workspace),
    }
    found = []
    for name, test in tests.items():
        logger.debug("Probing: %s", name)
        start = time.monotonic()
        ok: bool | None
        try:
            ok, detail = True, test()
        except NotInUseError as reason:
            ok, detail = None, str(reason)
        except Exception as error:  # any failure is the probe's result
            ok, detail = False, one_line(error)
        found.append(Probe(name, ok, detail, round(time.monotonic() - start, 3)))
    return found


def _source(workspace: Workspace, source: Source) -> str:
    if (connector := connector_for(source, workspace.settings)).exists():
        detail = connector.probe()
        if source.changes or source.kafka:  # whose log may no longer reach back to our position
            release = workspace.current_release()
            with overlay(release.store) as store:
                state = release.table(source.name).deliveries.values()
                for outage in connector.peek(state, store, workspace.calendar(release)).outages:
                    raise outage
        return detail
    problem = f"there is no folder {connector.location}"
    if source.optional:
        raise NotInUseError(problem)
    raise ProbeError(f"{problem}. Mount it, or set LAKEHOUSE_LANDING")


def _writable(workspace: Workspace) -> str:
    store, name = workspace.log.store, f"{TEMPORARY}/{uuid4().hex}"
    with workspace.log.lease():
        store.write(name, b"probe")
        store.delete(name)
    return store.url("")


def _readable(workspace: Workspace) -> str:
    release = replace(workspace).published_release()  # afresh, not as this process remembers it
    for name in release.manifest.tables:
        release.table(name)
    return f"release {release.number}"


def _answers(workspace: Workspace) -> str:
    """Query the newest partition of each gold table, as a consumer would."""
    release = workspace.published_release()
    served = (name for name, header in release.manifest.tables.items() if not header.retired)
    gold = [n for n in served if n.startswith("gold.") and n in workspace.project.tables]
    if not gold:
        raise NotInUseError("no gold table is published")
    for name in gold:
        state = release.table(name)
        newest = state.rows(release.store, sorted(state.filled)[-1:])
        query_rows(release, f"SELECT * FROM ({newest.sql()}) LIMIT 1")
    return ", ".join(gold) if len(gold) < 3 else f"{len(gold)} tables"
