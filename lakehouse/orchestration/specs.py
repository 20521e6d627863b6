"""Tables as Dagster describes assets and checks."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial

import dagster as dg

from lakehouse.contracts.catalog import CLAUSES
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.lineage.columns.origin import Origin
from lakehouse.lineage.columns.project import origins
from lakehouse.orchestration.asset_checks import BY_PARTITION, check_name
from lakehouse.orchestration.changes import code_version, follows_periods
from lakehouse.orchestration.keys import asset_key
from lakehouse.tables.inputs import Input
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import TABLE_WIDE
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table


def asset_spec(
    table: CompiledTable,
    tables: Mapping[str, CompiledTable],
    partitions_def: dg.PartitionsDefinition[str] | None,
) -> dg.AssetSpec:
    declared, owner, consumers = table.declared, table.contract.owner, table.contract.consumers
    description, kinds = declared.description, {"deltalake"}
    deps = [dg.AssetDep(dg.AssetKey.from_user_string(key)) for key in declared.after]
    for read in declared.reads:
        deps.append(dg.AssetDep(asset_key(read.name), partition_mapping=_mapping(declared, read)))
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
            **_lineage(origins(table, tables)),
            "dagster/column_schema": dg.TableSchema(list(_columns(table))),
        },
    )


def check_specs(
    table: CompiledTable, partitions: dg.PartitionsDefinition[str] | None
) -> Iterator[dg.AssetCheckSpec]:
    """Yield a check for each clause on the table's partitions, and for each on the whole."""
    spec = partial(dg.AssetCheckSpec, asset=asset_key(table.name))
    by_partition, whole = (
        [c for c in BY_PARTITION if c in {t.check.clause for t in table.terms}],
        [*CLAUSES],
    )
    if table.declared.thresholds:  # the table that it watches has the contract
        by_partition, whole = ["schema"], []
    for clause in by_partition:
        yield spec(clause, description=CLAUSES[clause], blocking=True, partitions_def=partitions)
    for clause in whole if table.reads else ["freshness"]:
        yield spec(check_name(clause, TABLE_WIDE), description=CLAUSES[clause])


def _mapping(table: Table | Source, read: Input) -> dg.PartitionMapping | None:
    if not follows_periods(table, read):
        return dg.AllPartitionMapping()
    if read.window == "same":
        return None
    return dg.TimeWindowPartitionMapping(
        start_offset=1 - read.count, allow_nonexistent_upstream_partitions=True
    )


def _lineage(columns: Mapping[str, Origin]) -> dict[str, object]:
    """Dagster's own view of column lineage is in its paid edition, so there is a table too."""
    if not columns:
        return {}
    rows, deps = [], {}
    for name, origin in columns.items():
        steering = sorted({column for column, _ in origin.steers} - origin.feeds)
        feeds = [*map(str, sorted(origin.feeds)), *["unknown"] * origin.unknown]
        cells = {
            "column": name,
            "fed by": ", ".join(feeds),
            "filtered by": ", ".join(map(str, steering)),
        }
        rows.append(dg.TableRecord(cells))
        deps[name] = [dg.TableColumnDep(asset_key(c.table), c.name) for c in sorted(origin.feeds)]
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0].data])
    return {
        "dagster/column_lineage": dg.TableColumnLineage(deps),
        "lineage": dg.MetadataValue.table(rows, schema),
    }


def _columns(table: CompiledTable) -> Iterator[dg.TableColumn]:
    is_text = not table.reads  # bronze keeps text, whatever type a query gets
    for column in table.dictionary:
        meaning = [column.description, column.unit and f"In {column.unit}"]
        yield dg.TableColumn(
            column.name,
            "VARCHAR" if is_text else column.type,
            description=". ".join(filter(None, meaning)) or None,
            constraints=dg.TableColumnConstraints(
                is_text or not column.required, other=column.rules
            ),
        )
