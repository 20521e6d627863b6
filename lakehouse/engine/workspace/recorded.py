"""Finding a project that has the very code which a release recorded."""

import datetime
import decimal
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from lakehouse.contracts.catalog import RULES, VOLUME, is_error
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.workspace.archive import recorded_project
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.storage.records import Code, Manifest
from lakehouse.tables.contract import Contract, Severity
from lakehouse.tables.project import Project
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table


def with_recorded_code(
    workspace: Workspace,
    manifest: Manifest,
    names: Collection[str],
    prepare: Callable[[Project], Project] = lambda project: project,
) -> Workspace | None:
    """Return a workspace in which some tables hash as a manifest says, or None if there is none.

    It tries today's project, that with the recorded SQL, and last the recorded files, which it
    imports. `prepare` is applied to those.
    """
    codes = {name: manifest.code[name] for name in names}

    def matching(project: Project) -> Workspace | None:
        with suppress(DeclarationError):
            is_todays = project is workspace.declared
            other = workspace if is_todays else replace(workspace, declared=project)
            tables = other.tables
            if all(name in tables and _is_same(tables[name], codes[name]) for name in codes):
                return other
        return None

    def either(project: Project) -> Workspace | None:
        with suppress(DeclarationError):
            return matching(project) or matching(with_recorded_sql(project, codes))
        return None

    if (found := either(workspace.declared)) or not manifest.checkout:
        return found
    with suppress(LakehouseError), recorded_project(workspace.log.store, manifest.checkout) as own:
        if found := either(prepare(own)):
            found.tables.check()  # while its files are there
    return found


def _is_same(table: CompiledTable, code: Code) -> bool:
    return code.hash in (table.code_hash, table.spelt_out_hash)


def with_recorded_sql(project: Project, codes: Mapping[str, Code]) -> Project:
    """Put the recorded SQL and parameters in place of any that the code works out today."""
    tables = {}
    for name, table in project.models.items():
        if code := codes.get(name):
            params = {n: _value(text, table.params.get(n)) for n, text in code.params.items()}
            is_plain = table.sql and code.language == "sql" and not table.since
            tables[name] = table.changed(sql=code.text if is_plain else table.sql, params=params)
    return project.replacing(tables)


def _value(text: str, otherwise: object) -> object:
    """Read a parameter from its `repr`, unless it is of a kind that cannot be read back."""
    with suppress(Exception):
        return eval(text, {"__builtins__": {}, "datetime": datetime, "Decimal": decimal.Decimal})
    return otherwise


def with_rows_alone(project: Project) -> Project:
    """Keep only as much of each contract as decides rows. This version might refuse the rest."""
    tables: dict[str, Table | Source] = {
        name: replace(source, contract=Contract()) for name, source in project.sources.items()
    }
    for name, table in project.models.items():
        inputs = [replace(read, table=read.name) for read in table.arguments]
        tables[name] = replace(table, inputs=inputs, contract=_shaping_rows(table))
    return project.replacing(tables)


def _shaping_rows(table: Table) -> Contract:
    given = table.contract
    severity: dict[str, Severity] = {"completeness": "warning", RULES.name: "warning"}
    has_snapshots = table.history and table.history.snapshots and given.volume is not None
    volume = None
    if has_snapshots and is_error(given, VOLUME.name, VOLUME.clause, False):  # it skips snapshots
        severity[VOLUME.name] = "error"
        volume = given.volume
    return Contract(max_invalid=given.max_invalid, volume=volume, severity=severity)
