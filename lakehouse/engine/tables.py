"""A project's tables, each compiled when it is first needed."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from threading import RLock

import duckdb

from lakehouse.engine.clauses.declared import check_contract
from lakehouse.engine.compiled import Compiled
from lakehouse.engine.compiler import compile_source, compile_table
from lakehouse.storage.duck import connect
from lakehouse.tables.project import Project
from lakehouse.tables.source import Source


class CompiledTables(Mapping[str, Compiled]):
    """Each after its inputs. A declaration that cannot work is refused here."""

    def __init__(self, project: Project) -> None:
        self._project, self._turn = project, RLock()
        self._done: dict[str, Compiled] = {}

    def __getitem__(self, name: str) -> Compiled:
        with self._turn:
            if name not in self._done:
                table, rhythm = self._project.tables[name], self._project.rhythm(name)
                if isinstance(table, Source):
                    compiled: Compiled = compile_source(table, rhythm)
                else:
                    compiled = compile_table(table, self, rhythm, self._db)
                check_contract(compiled, self, self._db)
                self._done[name] = compiled
            return self._done[name]

    def __contains__(self, name: object) -> bool:
        return name in self._project.tables

    def __iter__(self) -> Iterator[str]:
        return iter(self._project.tables)

    def __len__(self) -> int:
        return len(self._project.tables)

    def check(self, names: Iterable[str] | None = None) -> None:
        for name in self if names is None else names:
            self[name]

    @cached_property
    def _db(self) -> duckdb.DuckDBPyConnection:
        db = connect(self._project.zone.key)
        db.execute("SET threads = 1; PRAGMA disable_optimizer")  # it is shown no rows
        return db


@lru_cache(maxsize=4)
def compiled(project: Project) -> CompiledTables:
    """Once, since a function's file may have been edited by the time it is looked at again."""
    return CompiledTables(project)
