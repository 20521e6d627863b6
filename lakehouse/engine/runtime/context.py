"""What every step of a build is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from lakehouse.engine.compile.project import CompiledProject
from lakehouse.engine.runtime.request import BuildRequest
from lakehouse.engine.runtime.resources import Runtime, WorkCache
from lakehouse.engine.runtime.reusable import Reusable
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.progress import Progress, no_progress
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.tables.calendar import Calendar


@dataclass(frozen=True)
class Context:
    """A request, the resources to carry it out, and the transaction that takes the results."""

    workspace: Workspace
    calendar: Calendar
    request: BuildRequest
    runtime: Runtime
    transaction: Transaction

    @property
    def tables(self) -> CompiledProject:
        return self.workspace.tables

    @property
    def store(self) -> ObjectStore:
        return self.transaction.store

    @property
    def is_trial(self) -> bool:
        """Whether production will never have what it reads from a source."""
        is_for_production = self.workspace.log.is_production or self.request.is_staging
        return not is_for_production or self.request.mode != "build"

    @cached_property
    def reusable(self) -> Reusable:
        return Reusable(self.transaction)

    def state(self, table: str | None) -> TableState:
        """Return a table's records as the transaction has them."""
        return self.transaction.table(str(table))

    def sources(self, table: str) -> Sources:
        """Return the sources that a table reads, as the transaction has them."""
        return Sources(self.transaction, self.tables[table].declared.sources)


@contextmanager
def open_context(
    workspace: Workspace,
    transaction: Transaction,
    request: BuildRequest | None = None,
    progress: Progress = no_progress,
    cache: WorkCache | None = None,
) -> Iterator[Context]:
    """Provide a context on a transaction, with resources that last as long as it does."""
    calendar, memory = workspace.calendar(transaction.base), workspace.settings.memory
    runtime = Runtime(memory, calendar.zone, transaction.store, progress, cache or WorkCache())
    with runtime:
        yield Context(workspace, calendar, request or BuildRequest(), runtime, transaction)
