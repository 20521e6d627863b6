"""A build's batches on Dask's workers, which read and stage straight to the lake.

Dask places the tasks, and runs again those of a worker that dies. Only records come back.
"""

import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from lakehouse.engine.context import Context
from lakehouse.engine.draft import Draft
from lakehouse.engine.loader import load_project
from lakehouse.engine.publish import library_versions
from lakehouse.engine.tables import compiled
from lakehouse.engine.workspace import Workspace
from lakehouse.errors import LakehouseError, ServiceError, UsageError, one_line
from lakehouse.installation import missing_extra
from lakehouse.settings import Settings
from lakehouse.storage.log import open_log
from lakehouse.storage.records import Manifest, Usage
from lakehouse.storage.release import Release, TableState
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.project import Project

try:
    from distributed import Client, KilledWorker
except ImportError:
    raise missing_extra("dask", "LAKEHOUSE_DASK_SCHEDULER") from None

T = TypeVar("T")
R = TypeVar("R")
_LOADING = Lock()
_SECONDS = 30  # to wait for the scheduler, and for a worker when there is none


@dataclass(frozen=True)
class _Briefing:
    """All that a worker needs for any batch of one table. It has no rows, and no code."""

    location: str
    settings: Settings
    calendar: Calendar
    table: str
    identity: dict[str, str]  # what the worker's code and libraries must equal
    base: Manifest  # of the release that the draft is on, with no more than its tables
    states: dict[str, TableState]
    forced: Mapping[str, Set[str]]


def on_workers(
    context: Context, task: Callable[[Context, str, T], R], table: str, items: Sequence[T]
) -> Iterator[R]:
    workspace, client = context.workspace, _connect(str(context.workspace.settings.dask_scheduler))
    given = {
        "lake": workspace.settings.lake_path,
        "dask_scheduler": None,
        "alerts": None,
        "openlineage": None,
    }
    base, tables = context.draft.base.manifest, (table, *workspace.project.parents(table))
    briefing = _Briefing(
        workspace.location or workspace.project.module,
        workspace.settings.model_copy(update=given),
        context.calendar,
        table,
        _identity(workspace, table),
        Manifest(base.format, base.release, tables=base.tables),
        {name: context.draft.table(name) for name in tables},
        context.forced,
    )
    context.store.sync()
    # As a task's result, and not scattered, it can be had again if the worker that has it dies.
    shared = client.submit(bytes, pickle.dumps(briefing), pure=False)
    futures = [client.submit(_run, task, shared, pickle.dumps(item), pure=False) for item in items]
    try:
        for future in futures:
            result, usage = pickle.loads(_result(client, future))
            context.store.traffic.count(usage)
            if isinstance(result, _Refusal):
                raise result.kind(result.message)
            yield result
    except TimeoutError as error:
        raise ServiceError(
            f"No Dask worker is left for {table}. Start one, or unset LAKEHOUSE_DASK_SCHEDULER."
        ) from error
    except (KilledWorker, OSError, CancelledError) as error:
        raise ServiceError(f"The cluster failed on {table}: {one_line(error)}") from error
    finally:
        client.cancel(futures)


def _result(client: Any, future: Any) -> Any:
    """Dask would wait for ever for a worker to come back."""
    while True:
        with suppress(TimeoutError):
            return future.result(timeout=_SECONDS)
        client.wait_for_workers(1, timeout=_SECONDS)


def _connect(address: str) -> Any:
    """A process that goes on building keeps its client, for as long as the scheduler lives."""
    if _client(address).status != "running":
        _client.cache_clear()
    return _client(address)


@cache
def _client(address: str) -> Any:
    try:
        client: Any = Client(address, timeout=_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError as error:
        raise ServiceError(
            f"No Dask scheduler answers at {address}. Start one, or unset LAKEHOUSE_DASK_SCHEDULER."
        ) from error
    return client


def _identity(workspace: Workspace, table: str) -> dict[str, str]:
    tables, libraries = workspace.tables, library_versions()
    return {
        **{f"code for {n}": tables[n].code for n in (table, *workspace.project.parents(table))},
        f"contract for {table}": tables[table].contract,
        **{
            f"version of {name}": libraries[name]
            for name in ("lakehouse", "duckdb", "polars", "pandera")
        },
    }


@dataclass(frozen=True)
class _Refusal:
    kind: type[LakehouseError]
    message: str


def _run(task: Callable[[Context, str, T], R], shared: bytes, item: bytes) -> bytes:
    briefing: _Briefing = pickle.loads(shared)
    start, log = time.process_time(), open_log(briefing.settings)
    try:
        draft = Draft(Release(log.store, briefing.base), log.store)
        for name, state in briefing.states.items():
            draft.adopt(name, state)
        with closing(
            Context(_own(briefing), draft, briefing.calendar, forced=briefing.forced)
        ) as context:
            result: object = task(context, briefing.table, pickle.loads(item))
        log.store.sync()
    except LakehouseError as error:
        kind = ServiceError if isinstance(error, ServiceError) else UsageError
        result = _Refusal(kind, f"On a Dask worker: {error}")
    return pickle.dumps(
        (result, log.store.traffic.take() + Usage(cpu_seconds=time.process_time() - start))
    )


def _own(briefing: _Briefing) -> Workspace:
    with _LOADING:
        workspace = Workspace(_project(briefing.location), briefing.settings)
    ours = _identity(workspace, briefing.table) if briefing.table in workspace.tables else {}
    for what, wanted in briefing.identity.items():
        if ours.get(what) != wanted:
            raise UsageError(
                f"its {what} differs. Deploy the same project to each, and restart it."
            )
    return workspace


@cache
def _project(location: str) -> Project:
    try:
        project = load_project(location)
    except UsageError:
        raise UsageError(f"it cannot find {location}. Start it in the project's folder.") from None
    compiled(project).check()  # while its files still say what it runs
    return project
