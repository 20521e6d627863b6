"""A quick yes or no for each link, from the source to a query on gold."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from uuid import uuid4

from lakehouse.engine.workspace import Workspace
from lakehouse.errors import one_line
from lakehouse.observe.query import query
from lakehouse.sources.landing import is_there, list_files
from lakehouse.storage.leases import leased
from lakehouse.storage.store import TEMPORARY
from lakehouse.tables.source import Source


@dataclass(frozen=True)
class Probe:
    name: str
    ok: bool | None  # None if it does not apply
    detail: str
    seconds: float


class Broken(Exception):
    """A link does not work."""


class NotInUse(Exception):
    """A link that nobody has set up is not broken."""


def probe(workspace: Workspace, daemon: Callable[[], str]) -> list[Probe]:
    """In the order in which data flows. `daemon` is the test of Dagster's."""
    found = []
    for name, test in _links(workspace, daemon):
        start = time.monotonic()
        ok: bool | None
        try:
            ok, detail = True, test()
        except NotInUse as reason:
            ok, detail = None, str(reason)
        except Exception as error:  # whatever it is, it is the answer
            ok, detail = False, one_line(error)
        found.append(Probe(name, ok, detail, round(time.monotonic() - start, 3)))
    return found


def _links(
    workspace: Workspace, daemon: Callable[[], str]
) -> Iterator[tuple[str, Callable[[], str]]]:
    for name, source in workspace.project.tables.items():
        if isinstance(source, Source):
            yield f"{name} reachable", partial(_source, workspace, source)
    yield "lake writable", partial(_writable, workspace)
    yield "release readable", partial(_readable, workspace)
    yield "daemon alive", daemon
    yield "gold answers", partial(_answers, workspace)


def _source(workspace: Workspace, source: Source) -> str:
    if source.database:
        from lakehouse.sources.database import ping

        ping(source.name, source.database)
        return f"{source.database.table} answers"
    landing = workspace.settings.landing_path
    folder = f"{landing}/{source.path}"
    if not is_there(landing, source.path):
        problem = f"there is no folder {folder}"
        raise (
            NotInUse(problem)
            if source.optional
            else Broken(f"{problem}. Mount it, or set LAKEHOUSE_LANDING")
        )
    return f"{len(list_files(landing, source.path)):,} files in {folder}"


def _writable(workspace: Workspace) -> str:
    store, name = workspace.log.store, f"{TEMPORARY}/{uuid4().hex}"
    with leased(workspace.log):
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
    names = [name for name in release.manifest.tables if name in workspace.project.tables]
    gold = [
        name
        for name in names
        if name.startswith("gold.") and not release.manifest.tables[name].retired
    ]
    if not gold:
        raise NotInUse("no gold table is published")
    for name in gold:
        state = release.table(name)
        newest = sorted(key for key, version in state.published.items() if version.files)[-1:]
        with query(
            release, f"SELECT * FROM ({state.rows(release.store, newest).sql()}) LIMIT 1"
        ) as answer:
            list(answer.rows)
    return ", ".join(gold) if len(gold) < 3 else f"{len(gold)} tables"
