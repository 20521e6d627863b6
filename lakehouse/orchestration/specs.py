"""The translation of tables into Dagster's asset and check specs."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial

import dagster as dg

from lakehouse.contracts.catalog import CLAUSES
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.compile.windows.derive import ExplainedWindow
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.lineage.columns.origin import Origin
from lakehouse.lineage.columns.project import origins
from lakehouse.orchestration.asset_checks import BY_PARTITION, check_name, table_metadata
from lakehouse.orchestration.changes import code_version, mapping_offsets
from lakehouse.orchestration.keys import asset_key
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import TABLE_WIDE


def asset_spec(
    table: CompiledTable,
    workspace: Workspace,
    partitions_def: dg.PartitionsDefinition[str] | None,
) -> dg.AssetSpec:
    """Return a table's asset, with its dependencies, owner, schema and column lineage."""
    declared, owner, consumers = table.declared, table.contract.owner, table.contract.consumers
    description, kinds = declared.description, {"deltalake"}
    deps = [dg.AssetDep(key.split("/")) for key in declared.after]
    for read in table.windows.inputs:
        deps.append(dg.AssetDep(asset_key(read.name), partition_mapping=_mapping(read, workspace)))
        kinds.add("duckdb" if declared.sql else "polars")
    if declared.sql:
        description += f"\n\n```sql\n{textwrap.dedent(declared.sql).strip()}\n```"
    return dg.AssetSpec(
        asset_key(table.name),
        deps=deps,
        description=description.strip() or None,
        group_name=layer_of(table.name),
        owners=[owner if "@" in owner else "team:" + re.sub(r"\W", "_", owner)] if owner else [],
        kinds=kinds,
        code_version=code_version(table.code_hash, table.contract_hash),
        partitions_def=partitions_def,
        metadata={
            "dagster/table_name": table.name,
            **({"consumers": ", ".join(consumers)} if consumers else {}),
            **_lineage(origins(table, workspace.tables)),
            "dagster/column_schema": dg.TableSchema(list(_columns(table))),
        },
    )


def check_specs(
    table: CompiledTable, partitions: dg.PartitionsDefinition[str] | None
) -> Iterator[dg.AssetCheckSpec]:
    """Yield a check for each clause on the table's partitions, and for each on the whole."""
    spec = partial(dg.AssetCheckSpec, asset=asset_key(table.name))
    declared = {term.check.clause for term in table.terms}
    by_partition = [clause for clause in BY_PARTITION if clause in declared]
    whole = list(CLAUSES)
    if table.declared.thresholds:  # the table that it watches has the contract
        by_partition, whole = ["schema"], []
    for clause in by_partition:
        yield spec(clause, description=CLAUSES[clause], blocking=True, partitions_def=partitions)
    for clause in whole if table.reads else ["freshness"]:
        yield spec(check_name(clause, TABLE_WIDE), description=CLAUSES[clause])


def _mapping(window: ExplainedWindow, workspace: Workspace) -> dg.PartitionMapping | None:
    """Return an input's partition mapping, or None for Dagster's default of the same period."""
    if (offsets := mapping_offsets(window, workspace)) is None:
        return dg.AllPartitionMapping()
    if offsets == (0, 0):
        return None
    return dg.TimeWindowPartitionMapping(*offsets, allow_nonexistent_upstream_partitions=True)


def _lineage(columns: Mapping[str, Origin]) -> dict[str, object]:
    """Return column lineage as metadata.

    Dagster's own view of it is in the paid edition, so there is a plain table too.
    """
    if not columns:
        return {}
    rows, deps = [], {}
    for name, origin in columns.items():
        sources = [*map(str, sorted(origin.feeds)), *["unknown"] * origin.unknown]
        filters = sorted({column for column, _ in origin.steers} - origin.feeds)
        rows.append((name, ", ".join(sources), ", ".join(map(str, filters))))
        deps[name] = [dg.TableColumnDep(asset_key(c.table), c.name) for c in sorted(origin.feeds)]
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
