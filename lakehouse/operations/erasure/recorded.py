"""The code that built each part of a lake's history, as records and as projects that can run."""

import dataclasses
from collections import defaultdict
from contextlib import ExitStack, suppress
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from lakehouse.engine.plan.scope import NOTHING
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.runtime.request import BuildRequest
from lakehouse.engine.runtime.resources import Runtime, WorkCache
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.provenance import calendar_of
from lakehouse.engine.workspace.recorded import with_recorded_code, with_rows_alone
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import LakehouseError
from lakehouse.progress import no_progress
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Code, Manifest, TableHeader, encode


class Built(NamedTuple):
    """A table's code as a release recorded it, under the name that the table had then."""

    table: str
    manifest: Manifest

    @property
    def code(self) -> Code:
        return self.manifest.code[self.table]

    @property
    def header(self) -> TableHeader:
        return self.manifest.tables[self.table]

    @property
    def signature(self) -> bytes:
        """What is equal for two releases that built the table in the same way."""
        code, header = replace(self.code, causes={}), self.header
        return encode([self.table, code, header.grain, header.sources])


class RecordedCode:
    """Finds each version of the code once."""

    def __init__(self, workspace: Workspace, resources: ExitStack) -> None:
        settings = workspace.settings.model_copy(update={"dask_scheduler": None})
        self.working = dataclasses.replace(workspace, settings=settings)
        self._manifests: dict[int, Manifest | None] = {}
        self._workspaces: dict[tuple[str, str], Workspace | None] = {}
        self._known: dict[str, dict[str, Built]] = defaultdict(dict)  # by table and hash
        self._resources = resources
        self._runtimes: dict[tuple[int, ZoneInfo], Runtime] = {}

    def built(self, release: Release, table: str, number: int) -> Built | None:
        """Return what one release recorded of a table that another has, if that can be read."""
        if number not in self._manifests and number != release.number:
            self._manifests[number] = None
            with suppress(LakehouseError):
                self._manifests[number] = self.working.log.release(number).manifest
        manifest = release.manifest if number == release.number else self._manifests[number]
        name = release.table(table).header.name_in(number) or table
        if manifest is None or name not in manifest.code:
            return None
        found = Built(name, manifest)
        self._known[table].setdefault(found.code.hash, found)
        return found

    def of_table(self, release: Release, table: str) -> list[Built]:
        """Return the code behind a table's partitions, the latest first."""
        parts = release.table(table).partitions.values()
        numbers = {p.release for p in parts} | {p.published.release for p in parts if p.published}
        found = filter(None, (self.built(release, table, n) for n in sorted(numbers)))
        return list({each.code.hash: each for each in reversed(list(found))}.values())

    def ever(self, table: str) -> list[Built]:
        """Return all of a table's code that has been met so far."""
        return list(self._known[table].values())

    def workspace(self, built: Built) -> Workspace | None:
        """Return a project in which a table has some recorded code, if there is one that loads."""
        if (key := (built.table, built.code.hash)) not in self._workspaces:
            loaded = filter(None, self._workspaces.values())
            others = (each for each in loaded if built.table in each.tables)
            same = (w for w in others if w.tables[built.table].code_hash == built.code.hash)
            self._workspaces[key] = next(same, None) or with_recorded_code(
                self.working, built.manifest, [built.table], with_rows_alone
            )
        return self._workspaces[key]

    def replaying(self, workspace: Workspace, edit: Transaction) -> Context:
        """Return a context in which to build on a release again, with the calendar that it had."""
        then = workspace.at(calendar_of(edit.base))
        calendar = then.calendar(edit.base)
        # Releases share a runtime, since connecting costs more than most of their work.
        if (key := (id(workspace), calendar.zone)) not in self._runtimes:
            self._resources.close()  # one at a time stays within the memory
            runtime = Runtime(
                then.settings.memory, calendar.zone, edit.store, no_progress, WorkCache()
            )
            self._runtimes = {key: self._resources.enter_context(runtime)}
        self._runtimes[key].cache = WorkCache()
        return Context(then, calendar, BuildRequest(NOTHING, "replay"), self._runtimes[key], edit)
