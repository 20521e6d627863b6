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
from lakehouse.engine.compile.linking import Linker
from lakehouse.engine.compile.memo import Memo, MemoFile, Results
from lakehouse.engine.compile.subjects import Subject, resolve_subjects
from lakehouse.engine.compile.tables import CompiledModel, CompiledSource, CompiledTable
from lakehouse.engine.compile.views import compile_view
from lakehouse.errors import DeclarationError, combine
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.records import StoredView
from lakehouse.tables.project import Project
from lakehouse.tables.table import Table

logger = logging.getLogger(__name__)


class CompiledProject(Mapping[str, CompiledTable]):
    """A project's tables in build order, each compiled when it is first asked for.

    Asking for a faulty table raises one error, which reports every faulty table of the project.
    """

    def __init__(self, project: Project) -> None:
        self._declared, self._lock = project, RLock()
        self._done: dict[str, CompiledTable] = {}
        self._earlier: dict[str, Results] = {}  # of parsing and planning, by table
        self._memos: dict[str, Memo] = {}
        self._linker = Linker(project, self._memo)

    @property
    def is_complete(self) -> bool:
        """Whether the declarations already say all that `project` does."""
        tables = self._declared.models.values()
        are_plain = all(t.reads and not (t.since or _is_open(t)) for t in tables)
        return are_plain and not self._declared.views

    @cached_property
    def project(self) -> Project:
        """The project, with each table's inputs and grain."""
        _ = self.views  # so that a view's fault is not put down to a table that reads it
        unknown = [name for name, table in self._project.models.items() if _is_open(table)]
        return self._project.replacing({name: self[name].declared for name in unknown})

    @cached_property
    def views(self) -> dict[str, StoredView]:
        """The project's views, as a release records them."""
        return {
            name: compile_view(view, self._linker.view(name), self, self._empty(self._memo(name)))
            for name, view in self._declared.views.items()
        }

    @cached_property
    def subjects(self) -> dict[str, list[Subject]]:
        """The subjects of each source that has any, after the sources that it links to."""
        return resolve_subjects(self._declared.sources, self)

    @cached_property
    def _project(self) -> Project:
        return self._linker.linked()

    def __getitem__(self, name: str) -> CompiledTable:
        with self._lock:
            if name not in self._done:
                logger.debug("Compiling %s", name)
                table, schedule = self._project.tables[name], self._project.schedule(name)
                empty = self._empty(self._memo(name))
                try:
                    self._done[name] = compile_table(table, self, schedule, empty)
                except DeclarationError as error:
                    faults, unchecked = self.faults
                    raise combine(faults or [error], unchecked) from error.__cause__
            return self._done[name]

    def __contains__(self, name: object) -> bool:
        return name in self._declared.tables

    def __iter__(self) -> Iterator[str]:
        return iter(self._project.tables)

    def __len__(self) -> int:
        return len(self._declared.tables)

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
        _ = self.subjects

    @contextmanager
    def remembering(self, path: Path, *, writes: bool) -> Iterator[None]:
        """Reuse the work on unchanged queries that a file has, and perhaps add to it afterwards."""
        file = MemoFile(path)
        names = {*self._declared.tables, *self._declared.views}
        self._earlier = {name: found for name, found in file.tables.items() if name in names}
        yield
        if writes:
            # A table that was only linked keeps what an earlier build knew of the rest.
            kept = {
                n: found for n, found in self._earlier.items() if n in self and n not in self._done
            }
            used = {name: kept.get(name, {}) | memo.used for name, memo in self._memos.items()}
            file.write(self._earlier | used)

    @cached_property
    def faults(self) -> tuple[list[DeclarationError], list[str]]:
        """The error of each faulty table, and the tables that cannot be checked without them."""
        try:
            project = self._project
        except DeclarationError as error:
            return list(error.faults), []
        return find_faults(project, self._done, self._empty(Memo({})))

    def _memo(self, name: str) -> Memo:
        return self._memos.setdefault(name, Memo(self._earlier.get(name, {})))

    def _empty(self, memo: Memo) -> EmptyTables:
        return EmptyTables(self._declared.zone.key, lambda: self._db, memo)

    @cached_property
    def _db(self) -> Connection:
        db = Connection(self._declared.zone.key)
        db.rows("SET threads = 1; SET GLOBAL enable_optimizer = false")  # it is shown no rows
        return db


def _is_open(table: Table) -> bool:
    """Return whether compiling a table may change its grain."""
    return table.awaits_grain or (table.is_imported and table.grain is not None)


@lru_cache(maxsize=4)
def compiled(project: Project) -> CompiledProject:
    """Compile a project once, since its files may have been edited when it is next asked for."""
    return CompiledProject(project)
