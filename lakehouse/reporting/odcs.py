"""Export of contracts as Open Data Contract Standard YAML, and checks against those exports."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import yaml

from lakehouse.contracts.catalog import COMPATIBLE
from lakehouse.contracts.check import Term
from lakehouse.contracts.compatibility import Field, breaking_changes
from lakehouse.engine.audit.schema import refusal
from lakehouse.engine.compile.tables import CompiledTable, DescribedColumn, shape_of
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import UsageError, one_line
from lakehouse.storage.io.connection import Connection
from lakehouse.storage.records import CheckResult
from lakehouse.tables.names import short_name
from lakehouse.tables.partitioning import TABLE_WIDE
from lakehouse.tables.types import stored_type

SUFFIX = ".odcs.yaml"
_QUALITIES = {"completeness": "completeness", "schema": "conformity"}  # the rest are service levels
_UNITS = {"seconds": "s", "share": "share", "bytes": "bytes"}


def as_yaml(table: CompiledTable) -> str:
    """Return a table's contract as YAML.

    It holds no verdicts and no export date, so it changes only when the declaration does.
    """
    declared, contract = table.declared, table.contract
    members = [(contract.owner, "producer"), *((name, "consumer") for name in contract.consumers)]
    quality = [_quality(term) for term in table.terms if term.check.clause in _QUALITIES]
    others = [term for term in table.terms if term.check.clause not in _QUALITIES]
    levels = [_service_level(term) for term in others if term.limit is not None]
    if contract.until:
        levels.append({"property": "endOfLife", "value": str(contract.until)})
    version = table.name.rpartition("_v")[2]  # as in gold.revenue_v2
    document = {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": table.name,
        "name": table.name,
        "version": f"{version if version.isdigit() else 1}.0.0",
        "status": "deprecated" if contract.until else "active",
        "description": {"purpose": declared.description} if declared.description else None,
        "team": {"members": [{"username": name, "role": role} for name, role in members if name]},
        "schema": [
            {
                "name": short_name(table.name),
                "physicalName": table.name,
                "logicalType": "object",
                "physicalType": "table",
                "properties": [_property(table, column) for column in table.dictionary],
                "quality": quality,
            }
        ],
        "slaProperties": levels,
        "customProperties": [{"property": "compatibility", "value": contract.compatibility}],
    }
    return yaml.safe_dump(_without_blanks(document), sort_keys=False, allow_unicode=True, width=100)


def _without_blanks(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != []}


def _property(table: CompiledTable, column: DescribedColumn) -> dict[str, Any]:
    key = list(table.declared.key)
    own = {"unit": column.unit, "rules": ", ".join(column.rules)}
    fields = {
        "name": column.name,
        "description": column.description,
        "logicalType": _logical_type(table.columns[column.name]),
        "physicalType": column.type,
        "required": column.required,
        "primaryKey": column.name in key or None,
        "primaryKeyPosition": key.index(column.name) + 1 if column.name in key else None,
        "partitioned": column.name == table.declared.partition_by or None,
        "customProperties": [{"property": n, "value": v} for n, v in own.items() if v],
    }
    return _without_blanks(fields)


def _logical_type(kind: pl.DataType) -> str:
    if kind.is_numeric():
        return "integer" if kind.is_integer() else "number"
    names = {"Datetime": "timestamp", "List": "array", "Struct": "object"}
    return names.get(type(kind).__name__, type(kind).__name__.lower())


def _quality(term: Term) -> dict[str, Any]:
    check = term.check
    return {
        "name": check.name,
        "description": check.description,
        "dimension": "uniqueness" if "unique" in check.name else _QUALITIES[check.clause],
        "severity": "error" if check.is_error else "warning",
        "type": "custom",
        "engine": "lakehouse",
        "implementation": _without_blanks({"atMost": term.limit, "against": term.detail or None}),
    }


def _service_level(term: Term) -> dict[str, Any]:
    check = term.check
    fields = {
        "property": f"{check.clause}.{check.name}",
        "value": term.limit,
        "unit": _UNITS.get(check.unit),
        "description": " ".join(filter(None, [check.description, term.detail])),
    }
    return _without_blanks(fields)


def check_against(workspace: Workspace, folder: Path, names: Sequence[str]) -> list[CheckResult]:
    """Check that tables are compatible with the contracts exported to a folder or file.

    The exported compatibility rule applies, so a change cannot relax its own rule. No lake is read.
    """
    files = sorted(folder.glob(f"*{SUFFIX}")) if folder.is_dir() else [folder]
    if not files or not files[0].exists():
        raise UsageError(f"{folder} has no contracts. Run `lakehouse contract --export {folder}`.")
    models = workspace.tables.models(workspace.project.contracted(names))
    results = dict.fromkeys(models, COMPATIBLE.unmeasured("it has no committed contract"))
    is_everything = len(names) == len(workspace.tables)
    today = str(workspace.clock().astimezone(workspace.project.zone).date())
    for name, shape, rule, until in _committed(files):
        is_retired = until and until < today
        if name in models:
            changes = breaking_changes(shape, shape_of(models[name].header), rule)
            message = refusal(name, rule, changes) if changes else ""
            results[name] = COMPATIBLE.verdict(len(changes), 0, message=message)
        elif name not in workspace.tables and is_everything and rule and not is_retired:
            problem = f"{name} is gone. Keep it until a stated day, with Contract(until=...)."
            results[name] = COMPATIBLE.failure(problem)
    return [CheckResult(name, TABLE_WIDE, verdict) for name, verdict in results.items()]


def _committed(files: Sequence[Path]) -> Iterator[tuple[str, dict[str, Field], Any, str | None]]:
    """Yield each exported contract's table, columns, compatibility rule and last day."""
    with Connection("UTC") as db:
        for file in files:
            try:
                document = yaml.safe_load(file.read_text(encoding="utf-8-sig"))
                (table,) = document["schema"]
                shape = {column["name"]: _field(db, column) for column in table["properties"]}
                rule = _values(document, "customProperties").get("compatibility", "backward")
                until = _values(document, "slaProperties").get("endOfLife")
                yield table["physicalName"], shape, rule, until and str(until)
            except (yaml.YAMLError, duckdb.Error, LookupError, TypeError, ValueError) as error:
                raise UsageError(
                    f"{file} is not a contract that lakehouse exported ({one_line(error)}). "
                    "Restore it, or export it again."
                ) from error


def _field(db: Connection, column: dict[str, Any]) -> Field:
    kind = db.frame(f"SELECT NULL::{db.duckdb.sqltype(column['physicalType'])}").dtypes[0]
    unit = _values(column, "customProperties").get("unit")
    return Field(stored_type(kind, "", column["name"]), column.get("required", False), unit)


def _values(element: dict[str, Any], section: str) -> dict[str, Any]:
    """Return a section's list of properties as a dictionary."""
    return {each["property"]: each["value"] for each in element.get(section) or ()}
