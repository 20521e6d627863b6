"""A build's batches on Dask's workers, which read and stage straight to the lake.

Dask places the tasks, and runs again those of a worker that dies. Only records come back.
"""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from lakehouse.engine.compile.project import compiled
from lakehouse.engine.runtime.context import Context, open_context
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.loading import project_at
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import LakehouseError, ServiceError, UsageError, one_line
from lakehouse.installation import library_versions, missing_extra
from lakehouse.settings import Settings
from lakehouse.storage.metadata.opening import open_log
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Manifest, Usage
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
class _Job:
    """All that a worker needs for any batch of one table. It has no rows, and no code."""

    location: str
    settings: Settings
    calendar: Calendar
    table: str
    identity: dict[str, str]  # what the worker's code and libraries must equal
    base: Manifest  # no more of it than the transaction needs
    change: Change  # the records of the table and its inputs
    owner: str  # of the lease that the workers' files are under


def on_workers(
    context: Context, task: Callable[[Context, str, T], R], table: str, items: Sequence[T]
) -> Iterator[R]:
    """Run a task on each item, and yield the results in order."""
    workspace, base = context.workspace, context.transaction.base.manifest
    client = _connect(str(workspace.settings.dask_scheduler))
    unset = dict.fromkeys(["dask_scheduler", "alerts", "openlineage", "erasure_key"])  # secrets
    job = _Job(
        workspace.location or workspace.project.module,
        workspace.settings.model_copy(update={"lake": workspace.settings.lake_path, **unset}),
        context.calendar,
        table,
        _identity(workspace, table),
        Manifest(base.format, base.release, tables=base.tables),
        Change(tables={n: context.state(n) for n in (table, *workspace.project.parents(table))}),
        context.store.owner,
    )
    context.store.sync()
    # As a task's result, and not scattered, it can be had again if the worker that has it dies.
    shared = client.submit(bytes, pickle.dumps(job), pure=False)
    futures = [client.submit(_run, task, shared, pickle.dumps(item), pure=False) for item in items]
    try:
        for future in futures:
            result, usage = pickle.loads(_result(client, future))
            context.store.traffic.count(usage)
            if isinstance(result, LakehouseError):
                raise result
            yield result
    except TimeoutError as error:
        fix = "Start one, or unset LAKEHOUSE_DASK_SCHEDULER."
        raise ServiceError(f"No Dask worker is left for {table}. {fix}", table=table) from error
    except (KilledWorker, OSError, CancelledError) as error:
        problem = f"The cluster failed on {table}: {one_line(error)}"
        raise ServiceError(problem, table=table) from error
    finally:
        client.cancel(futures)


def _result(client: Any, future: Any) -> Any:
    """Wait for a result, but not for ever for a worker to come back, as Dask would."""
    while True:
        with suppress(TimeoutError):
            return future.result(timeout=_SECONDS)
        client.wait_for_workers(1, timeout=_SECONDS)


def _connect(address: str) -> Any:
    """Return this process's client, or a new one if its scheduler has gone."""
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
    tables, names = workspace.tables, (table, *workspace.project.parents(table))
    libraries = ("lakehouse", "duckdb", "polars", "pandera")
    return {
        **{f"code for {name}": tables[name].code_hash for name in names},
        f"contract for {table}": tables[table].contract_hash,
        **{f"version of {name}": library_versions()[name] for name in libraries},
    }


def _run(task: Callable[[Context, str, T], R], shared: bytes, item: bytes) -> bytes:
    job: _Job = pickle.loads(shared)
    start = time.process_time()
    store = open_log(job.settings).store
    store.owner = job.owner
    try:
        transaction = Transaction(Release(store, job.base), store, job.change)
        with open_context(_workspace(job), transaction) as context:
            result: object = task(context, job.table, pickle.loads(item))
        store.sync()
    except LakehouseError as error:
        error.args = (f"On a Dask worker: {error}",)
        result = error
    usage = store.traffic.take() + Usage(cpu_seconds=time.process_time() - start)
    return pickle.dumps((result, usage))


def _workspace(job: _Job) -> Workspace:
    """Load the worker's own copy of the project, and check that it is the same."""
    with _LOADING:
        workspace = Workspace(_project(job.location, job.settings), job.settings).at(job.calendar)
    ours = _identity(workspace, job.table) if job.table in workspace.tables else {}
    for what, wanted in job.identity.items():
        if ours.get(what) != wanted:
            problem = f"its {what} differs. Deploy the same project to each, and restart it."
            raise UsageError(problem, table=job.table)
    return workspace


@cache
def _project(location: str, settings: Settings) -> Project:
    try:
        project = project_at(location, settings)
    except UsageError:
        raise UsageError(f"it cannot find {location}. Start it in the project's folder.") from None
    compiled(project).check()  # while its files still say what it runs
    return project
