"""Pointing earlier releases away from damaged files, where the current one has the same rows."""

import dataclasses
import logging
from collections.abc import Iterable

from msgspec.structs import replace

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DamagedFileError
from lakehouse.storage.data.parquet import are_intact
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.metadata.rewrite import rewritable, rewriting
from lakehouse.storage.records import DataFile, Version

logger = logging.getLogger(__name__)


def repair_earlier(workspace: Workspace) -> list[str]:
    """Rewrite the kept releases and the environments that can be helped, and return their names."""
    log = workspace.log
    done = []
    with rewriting(log, workspace.decide("repair", "rows", "damaged files")) as rewriter:
        edit = _Substitution(log.latest())
        for name, manifest in rewritable(log).items():
            try:
                if rewriter.rewrite(manifest, edit):
                    done.append(name)
            except (DamagedFileError, FileNotFoundError) as error:
                logger.info("The records of %s cannot be read: %s", name, error)
    return done


class _Substitution:
    """An edit that gives each damaged partition the current files, if they have the same rows."""

    def __init__(self, current: Release) -> None:
        self._current = current
        self._intact: dict[str, bool] = {}  # by path
        # Each table's pages, when last it needed nothing.
        self._left_alone: dict[str, set[str]] = {}

    def __call__(self, release: Release) -> dict[str, TableState]:
        edited = {}
        for name, header in release.manifest.tables.items():
            if header.page_names != self._left_alone.get(name):
                if state := self._table(release.table(name), self._current.table(name)):
                    edited[name] = state
                else:
                    self._left_alone[name] = header.page_names
        return edited

    def _table(self, then: TableState, now: TableState) -> TableState | None:
        parts = {
            key: replace(then.partitions[key], published=replace(old, files=new.files))
            for key, old in then.published.items()
            if (new := now.published.get(key)) and new.files != old.files
            if _content(new) == _content(old)
            if not self._are_intact(old.files) and self._are_intact(new.files)
        }
        if not parts:
            return None
        deliveries = {  # a day of bronze has the files of its deliveries
            key: replace(delivery, files=now.deliveries[key].files)
            for key, delivery in then.deliveries.items()
            if delivery.day in parts and key in now.deliveries
        }
        partitions, deliveries = {**then.partitions, **parts}, {**then.deliveries, **deliveries}
        return dataclasses.replace(then, partitions=partitions, deliveries=deliveries)

    def _are_intact(self, files: Iterable[DataFile]) -> bool:
        for file in files:
            if file.path not in self._intact:
                self._intact[file.path] = are_intact(self._current.store, [file])
            if not self._intact[file.path]:
                return False
        return True


def _content(version: Version) -> tuple[str, int, set[str]]:
    """Return what is equal for equal rows. Bronze keeps its digest when a delivery expires."""
    return version.digest, version.rows, {file.layout for file in version.files}
