"""The translation of tables into Dagster's asset and check specs."""

import logging
import re
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial

import dagster as dg

from lakehouse.contracts.catalog import CLAUSES
from lakehouse.engine.compile.lineage.origin import Origin
from lakehouse.engine.compile.lineage.origins import origins
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.compile.windows.derive import ExplainedWindow
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.orchestration import state_check
from lakehouse.orchestration.asset_checks import BY_PARTITION, check_name, table_metadata
from lakehouse.orchestration.changes import code_version, mapping_offsets
from lakehouse.orchestration.compat.private import CheckSpec, can_depend_on, is_email
from lakehouse.orchestration.keys import asset_key, prefixed
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import TABLE_WIDE

logger = logging.getLogger(__name__)


def asset_spec(
    table: CompiledTable,
    workspace: Workspace,
    partitions_def: dg.PartitionsDefinition[str] | None,
) -> dg.AssetSpec:
    """Return a table's asset, with its dependencies, owner, schema and column lineage."""
    declared, owner, consumers = table.declared, table.contract.owner, table.contract.consumers
    description = str(declared.description or "")
    kinds = {"deltalake"}
    prefix = workspace.project.key_prefix
    deps = {key: dg.AssetDep(key) for key in _outside_deps(table, workspace)}
    for read in table.windows.inputs:
        key = asset_key(read.name, prefix)
        deps[key] = dg.AssetDep(key, partition_mapping=_mapping(read, workspace))
        kinds.add("duckdb" if declared.sql else "polars")
    if declared.sql:
        for day, one in zip([None, *getattr(declared, "since", ())], table.queries, strict=True):
            if day:
                description += f"\n\nFrom {day}:"
            description += f"\n\n```sql\n{textwrap.dedent(str(one.declared.sql)).strip()}\n```"
    return dg.AssetSpec(
        asset_key(table.name, prefix),
        deps=list(deps.values()),
        description=description.strip() or None,
        group_name=prefixed(layer_of(table.name), prefix),
        owners=[_owner(str(owner))] if owner else [],
        kinds=kinds,
        tags={re.sub(r"[^\w.-]", "_", tag, flags=re.ASCII)[:63]: "" for tag in declared.tags},
        code_version=code_version(table.code_hash, table.contract_hash),
        partitions_def=partitions_def,
        metadata={
            "dagster/table_name": table.name,
            **({"owner": str(owner)} if owner else {}),
            **({"consumers": ", ".join(map(str, consumers))} if consumers else {}),
            **_lineage(origins(table, workspace.tables), prefix),
            "dagster/column_schema": dg.TableSchema(list(_columns(table))),
        },
    )


def _outside_deps(table: CompiledTable, workspace: Workspace) -> Iterator[dg.AssetKey]:
    """Yield the assets that land a source's files, except any that would not load."""
    project = workspace.project
    readers = {asset_key(name, project.key_prefix) for name in project.downstream([table.name])}
    for text in table.declared.after:
        if (key := dg.AssetKey(str(text).split("/"))) in readers:
            logger.warning("%s cannot come after %s, which is made from it", table.name, text)
        elif not can_depend_on(key):
            fix = "Use letters, digits and underscores"
            logger.warning(
                "%s cannot come after %r, as Dagster refuses it. %s", table.name, text, fix
            )
        else:
            yield key


def check_specs(
    table: CompiledTable, prefix: str, partitions: dg.PartitionsDefinition[str] | None
) -> Iterator[dg.AssetCheckSpec]:
    """Yield a check for each clause on the partitions, for each on the whole, and for the state."""
    spec = partial(CheckSpec, asset=asset_key(table.name, prefix))
    declared = {term.check.clause for term in table.terms}
    by_partition = [clause for clause in BY_PARTITION if clause in declared]
    whole = list(CLAUSES)
    if table.declared.thresholds:  # the table that it watches has the contract
        by_partition, whole = ["schema"], []
    for clause in by_partition:
        yield spec(clause, description=CLAUSES[clause], blocking=True, partitions_def=partitions)
    for clause in whole if table.reads else ["freshness"]:
        yield spec(check_name(clause, TABLE_WIDE), description=CLAUSES[clause])
    yield spec(state_check.STATE, description=state_check.DESCRIPTION)


def _owner(text: str) -> str:
    """Return any text as an owner that Dagster accepts: an e-mail address, or else a team."""
    return text if is_email(text) else "team:" + re.sub(r"\W", "_", text.removeprefix("@") or text)


def _mapping(window: ExplainedWindow, workspace: Workspace) -> dg.PartitionMapping | None:
    """Return an input's partition mapping, or None for Dagster's default of the same period."""
    if (offsets := mapping_offsets(window, workspace)) is None:
        return dg.AllPartitionMapping()
    if offsets == (0, 0):
        return None
    return dg.TimeWindowPartitionMapping(*offsets, allow_nonexistent_upstream_partitions=True)


def _lineage(columns: Mapping[str, Origin], prefix: str) -> dict[str, object]:
    """Return column lineage as metadata.

    Dagster's own view of it is in the paid edition, so there is a plain table too.
    """
    if not columns:
        return {}
    rows, deps = [], {}
    for name, origin in columns.items():
        sources = [str(column) for column in sorted(origin.feeds)]
        if origin.unknown:
            sources.append("unknown")
        filters = sorted({column for column, _ in origin.steers} - origin.feeds)
        rows.append((name, ", ".join(sources), ", ".join(map(str, filters))))
        deps[name] = [
            dg.TableColumnDep(asset_key(c.table, prefix), c.name) for c in sorted(origin.feeds)
        ]
    table = table_metadata(["column", "fed by", "filtered by"], rows)
    return {"dagster/column_lineage": dg.TableColumnLineage(deps), "lineage": table}


def _columns(table: CompiledTable) -> Iterator[dg.TableColumn]:
    is_text = not table.reads  # bronze keeps text, whatever type a query gets
    for column in table.dictionary:
        meaning = [column.description, column.unit and f"In {column.unit}"]
        description = ". ".join(filter(None, meaning)) or None
        constraints = dg.TableColumnConstraints(is_text or not column.required, other=column.rules)
        type_name = "VARCHAR" if is_text else column.type
        yield dg.TableColumn(column.name, type_name, description, constraints)
