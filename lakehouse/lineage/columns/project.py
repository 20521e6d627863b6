"""The lineage of a project: derived from its SQL, or as its tables declare it."""

from collections.abc import Mapping

from lakehouse.engine.compile.parsing import parse
from lakehouse.engine.compile.sql_query import SqlQuery
from lakehouse.engine.compile.tables import PARTITION_COLUMNS, CompiledModel, CompiledTable
from lakehouse.lineage.columns.derive import Derivation
from lakehouse.lineage.columns.graph import Graph
from lakehouse.lineage.columns.origin import Column, Origin, Relation, merged, stored
from lakehouse.tables.windows import PARTITIONS

Tables = Mapping[str, CompiledTable]
PARTITIONS_TABLE = Relation(tuple((name, Origin()) for name in PARTITION_COLUMNS))


def project_graph(tables: Tables) -> Graph:
    """Return the lineage of all of a project's tables."""
    columns, reads = dict[Column, Origin](), {}
    for name, table in tables.items():
        own = origins(table, tables) or dict.fromkeys(table.columns, Origin())
        columns |= {Column(name, column): origin for column, origin in own.items()}
        reads[name] = tuple(read.name for read in table.reads)
    return Graph(columns, reads)


def origins(table: CompiledTable, tables: Tables) -> dict[str, Origin]:
    """Return the origin of each of a table's columns in its direct inputs. A source has none."""
    if not isinstance(table, CompiledModel):
        return {}
    if table.dated:
        each = [origins(one, tables) for one in table.queries]
        return {name: merged(own[name] for own in each) for name in each[0]}
    declared, result = table.declared, _result(table, tables)
    history = declared.history
    deciding = [*declared.group, declared.version, declared.deleted]
    deciding += [] if declared.group else declared.key
    # The engine drops all but each key's latest row, which the query does not show.
    keys = [result.origin(n).steering("key") for n in deciding if n and declared.source]
    found = {name: result.origin(name) for name in table.schema_columns}
    arrival = merged([Origin.of(source, "_arrived_at") for source in declared.sources])
    if history:
        changed = result.origin(history.changed_at) if history.changed_at else arrival
        known = result.origin(history.known_at) if history.known_at else arrival
        keys.append(changed.steering("key"))
        ends = merged([changed, *(origin.steering("key") for origin in found.values())])
        found |= {"valid_from": ends, "valid_to": ends, "is_current": ends}
        found["known_from"] = merged([ends, known])
    elif declared.books_corrections:
        late = merged([found[str(declared.partition_by)], arrival])
        found |= {"correction": late, "corrects": late}
    return {name: merged([origin, *keys]) for name, origin in found.items()}


def _result(table: CompiledModel, tables: Tables) -> Relation:
    """Return a model's query result: as it declares its lineage, or else as its SQL shows."""
    declared, inputs = table.declared, {PARTITIONS: PARTITIONS_TABLE}
    for read in declared.arguments:
        inputs[read.name] = stored(read.name, tables[read.name].columns_for(read))
    stated = {
        name: merged(Origin.of(*column) for column in columns)
        for name, columns in table.declared_lineage.items()
    }
    if isinstance(table.query, SqlQuery) and not stated:
        tree, _ = parse(table.name, str(declared.sql))
        return Derivation(inputs.__getitem__).query(tree, {})
    rows = stated.pop("*", Origin()).steering("filter")
    return Relation.opaque(stated.items(), rows)
