"""Replaying partitions with the code that a release recorded, in a process of its own.

That code has the same module names as today's, and may do anything when it is imported.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import polars as pl

from lakehouse.engine.state.change import PartitionSet
from lakehouse.engine.workspace.archive import recorded_project
from lakehouse.engine.workspace.provenance import calendar_of
from lakehouse.engine.workspace.recorded import with_recorded_sql, with_rows_alone
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import LakehouseError, ServiceError, StorageError, UsageError, one_line
from lakehouse.operations.replay import Mismatch, difference, explain_differences, replay
from lakehouse.settings import Settings
from lakehouse.storage.metadata.opening import open_log
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Code, CodeArchive, Manifest
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.project import Project

logger = logging.getLogger(__name__)

_PROGRAM = f"import {__name__} as module; module.serve()"
_OTHER_CODE = "Its recorded code now loads differently, so it depends on something outside itself."
_OUTSIDE = "Rebuilds agree, so a published file, a library, or what the code reads has changed."


@dataclass(frozen=True)
class RecordedReplay:
    """Partitions of one release that one version of a project's files built."""

    settings: Settings
    manifest: Manifest
    checkout: CodeArchive
    codes: Mapping[str, Code]  # of the tables to compare
    targets: PartitionSet

    def run_in_subprocess(self) -> list[Mismatch]:
        """Return the partitions that differ. What the code prints goes to standard error."""
        logger.info("Replaying %s with code %s", ", ".join(self.codes), self.checkout.files[:12])
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        with TemporaryDirectory(prefix="lakehouse-") as folder:
            command, answer = [sys.executable, "-P", "-c", _PROGRAM, folder], Path(folder, "answer")
            ended = subprocess.run(command, input=pickle.dumps(self), stdout=2, env=environment)
            if not answer.exists():
                raise ServiceError(f"The recorded code's process ended with {ended.returncode}.")
            found: list[Mismatch] | LakehouseError = pickle.loads(answer.read_bytes())
        if isinstance(found, LakehouseError):
            raise found
        return found

    def run(self) -> list[Mismatch]:
        """Import the recorded code into this process, and return the partitions that differ."""
        release = Release(open_log(self.settings).store, self.manifest)
        with recorded_project(release.store, self.checkout) as project:
            workspace = Workspace(self._as_it_was(project), self.settings)
            return list(self._mismatches(workspace.at(calendar_of(release)), release))

    def _mismatches(self, workspace: Workspace, release: Release) -> Iterator[Mismatch]:

        def cause(name: str, _: PartitionKey) -> str:
            is_same_code = workspace.tables[name].is_its_code(self.codes[name].hash)
            return _OUTSIDE if is_same_code else _OTHER_CODE

        with replay(workspace, release, self.targets) as rebuilt:
            wrong = {}
            for name in self.codes:
                for key in sorted(self.targets[name]):
                    if found := difference(key, release, rebuilt, name, workspace.settings.memory):
                        wrong[name, key] = found
            yield from explain_differences(workspace, self.targets, rebuilt, wrong, cause)

    def _as_it_was(self, project: Project) -> Project:
        if missing := min(self.codes.keys() - project.tables.keys(), default=None):
            problem = f"The recorded code does not declare {missing} in this environment."
            raise UsageError(problem, table=missing)
        tables = with_recorded_sql(with_rows_alone(project), self.codes).tables
        has_dated_queries = any(table.since for table in project.models.values())
        views = list(project.views.values()) if has_dated_queries else []
        return Project(
            [*tables.values(), *views],
            start=project.start,
            timezone=project.zone.key,
            name=project.name,
        )


def serve() -> None:
    """Be the subprocess: read a replay from standard input, and write the answer to a folder."""
    folder = Path(sys.argv[1])
    found: list[Mismatch] | LakehouseError
    try:
        found = pickle.load(sys.stdin.buffer).run()
    except LakehouseError as error:
        found = error
    except (OSError, duckdb.IOException, pl.exceptions.ComputeError) as error:
        found = StorageError(f"{one_line(error)} If a file is damaged, try `lakehouse repair`.")
    (folder / "answer").write_bytes(pickle.dumps(found))
