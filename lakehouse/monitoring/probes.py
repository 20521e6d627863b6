"""A quick yes or no for each link, from the source to a query on gold."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from uuid import uuid4

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import one_line
from lakehouse.sources.connectors import connector_for
from lakehouse.storage.io.store import TEMPORARY
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.source import Source


@dataclass(frozen=True)
class Probe:
    name: str
    ok: bool | None  # None if it does not apply
    detail: str
    seconds: float


class ProbeError(Exception):
    """A link does not work."""


class NotInUseError(Exception):
    """A link that nobody has set up is not broken."""


def probe(workspace: Workspace, daemon: Callable[[], str]) -> list[Probe]:
    """In the order in which data flows. `daemon` is the test of Dagster's."""
    found = []
    for name, test in _links(workspace, daemon):
        start = time.monotonic()
        ok: bool | None
        try:
            ok, detail = True, test()
        except NotInUseError as reason:
            ok, detail = None, str(reason)
        except Exception as error:  # whatever it is, it is the answer
            ok, detail = False, one_line(error)
        found.append(Probe(name, ok, detail, round(time.monotonic() - start, 3)))
    return found


def _links(
    workspace: Workspace, daemon: Callable[[], str]
) -> Iterator[tuple[str, Callable[[], str]]]:
    for name, source in workspace.project.sources.items():
        yield f"{name} reachable", partial(_source, workspace, source)
    yield "lake writable", partial(_writable, workspace)
    yield "release readable", partial(_readable, workspace)
    yield "daemon alive", daemon
    yield "gold answers", partial(_answers, workspace)


def _source(workspace: Workspace, source: Source) -> str:
    if (connector := connector_for(source, workspace.settings)).exists():
        return connector.probe()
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
    """The newest partition of each table, as a consumer would read it."""
    release = workspace.published_release()
    served = (name for name, header in release.manifest.tables.items() if not header.retired)
    gold = [
        name for name in served if name.startswith("gold.") and name in workspace.project.tables
    ]
    if not gold:
        raise NotInUseError("no gold table is published")
    for name in gold:
        state = release.table(name)
        newest = state.rows(release.store, sorted(state.filled)[-1:])
        query_rows(release, f"SELECT * FROM ({newest.sql()}) LIMIT 1")
    return ", ".join(gold) if len(gold) < 3 else f"{len(gold)} tables"
