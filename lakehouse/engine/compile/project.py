"""A project's tables, each compiled when it is first needed."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from threading import RLock
from typing import cast

from lakehouse.engine.compile.compiler import compile_table
from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.faults import find_faults
from lakehouse.engine.compile.memo import Memo, MemoFile, Results
from lakehouse.engine.compile.tables import CompiledModel, CompiledSource, CompiledTable
from lakehouse.errors import DeclarationError, combine
from lakehouse.storage.io.connection import Connection
from lakehouse.tables.project import Project

logger = logging.getLogger(__name__)


class CompiledProject(Mapping[str, CompiledTable]):
    """A project's tables in build order, each compiled when it is first asked for.

    Asking for a faulty table raises one error, which reports every faulty table of the project.
    """

    def __init__(self, project: Project) -> None:
        self._project, self._lock = project, RLock()
        self._done: dict[str, CompiledTable] = {}
        self._results: dict[str, Results] = {}  # of parsing and planning, by table

    def __getitem__(self, name: str) -> CompiledTable:
        with self._lock:
            if name not in self._done:
                logger.debug("Compiling %s", name)
                table, schedule = self._project.tables[name], self._project.schedule(name)
                memo = Memo(self._results.get(name, {}))
                try:
                    self._done[name] = compile_table(table, self, schedule, self._empty(memo))
                except DeclarationError as error:
                    faults, unchecked = self.faults
                    raise combine(faults or [error], unchecked) from error.__cause__
                self._results[name] = memo.used
            return self._done[name]

    def __contains__(self, name: object) -> bool:
        return name in self._project.tables

    def __iter__(self) -> Iterator[str]:
        return iter(self._project.tables)

    def __len__(self) -> int:
        return len(self._project.tables)

    def source(self, name: str | None) -> CompiledSource:
        """Return a table that is known to be a source."""
        return cast(CompiledSource, self[str(name)])

    def model(self, name: str) -> CompiledModel:
        """Return a table that is known to be a model."""
        return cast(CompiledModel, self[name])

    def models(self, among: Iterable[str] | None = None) -> dict[str, CompiledModel]:
        """Return the models among some tables, or among all."""
        tables = map(self.__getitem__, self if among is None else among)
        return {table.name: table for table in tables if isinstance(table, CompiledModel)}

    def check(self, names: Iterable[str] | None = None) -> None:
        """Compile some tables now, or all, so that a faulty declaration is refused early."""
        self.models(names)

    @contextmanager
    def remembering(self, path: Path, *, writes: bool) -> Iterator[None]:
        """Reuse the work on unchanged queries that a file has, and perhaps add to it afterwards."""
        file = MemoFile(path)
        self._results = {n: found for n, found in file.tables.items() if n in self} | self._results
        yield
        if writes:
            file.write(self._results)

    @cached_property
    def faults(self) -> tuple[list[DeclarationError], list[str]]:
        """The error of each faulty table, and the tables that cannot be checked without them."""
        return find_faults(self._project, self._done, self._empty(Memo({})))

    def _empty(self, memo: Memo) -> EmptyTables:
        return EmptyTables(self._project.zone.key, lambda: self._db, memo)

    @cached_property
    def _db(self) -> Connection:
        db = Connection(self._project.zone.key)
        db.rows("SET threads = 1; SET GLOBAL enable_optimizer = false")  # it is shown no rows
        return db


@lru_cache(maxsize=4)
def compiled(project: Project) -> CompiledProject:
    """Compile a project once, since its files may have been edited when it is next asked for."""
    return CompiledProject(project)
