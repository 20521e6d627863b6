"""The lineage of one table: derived from its SQL, or as it declares it."""

from collections.abc import Mapping

from sqlglot import exp

from lakehouse.engine.compile.lineage.derive import Derivation
from lakehouse.engine.compile.lineage.origin import Column, Origin, Relation, merged, stored
from lakehouse.engine.compile.parsing import parse
from lakehouse.engine.compile.sql_query import SqlQuery
from lakehouse.engine.compile.tables import PARTITION_COLUMNS, CompiledModel, CompiledTable
from lakehouse.tables.windows import PARTITIONS

Tables = Mapping[str, CompiledTable]
PARTITIONS_TABLE = Relation(tuple((name, Origin()) for name in PARTITION_COLUMNS))


_SAME_VALUE = (exp.Paren, exp.Cast, exp.TryCast, exp.Trim, exp.Upper, exp.Lower, exp.Nullif)


def origins(table: CompiledTable, tables: Tables, *, with_counts: bool = True) -> dict[str, Origin]:
    """Return the origin of each of a table's columns in its direct inputs. A source has none.

    Without `with_counts`, a count is taken to come from no column, as it shows none of its values.
    """
    if not isinstance(table, CompiledModel):
        return {}
    if table.dated:
        each = [origins(one, tables, with_counts=with_counts) for one in table.queries]
        return {name: merged(own[name] for own in each) for name in each[0]}
    declared, result = table.declared, _result(table, tables, with_counts)
    history = declared.history
    deciding = [*(declared.group or declared.key), declared.version, declared.deleted]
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


def copies(table: CompiledTable, tables: Tables) -> dict[str, Column]:
    """Return the input column that each of some columns repeats, perhaps cast or tidied."""
    if not isinstance(table, CompiledModel):
        return {}
    result, found = _result(table, tables, with_counts=True), {}
    for name in table.schema_columns:
        origin = result.origin(name)
        formulas = list(origin.formulas.values())
        while formulas and isinstance(formulas[0], _SAME_VALUE):
            formulas[0] = formulas[0].this
        is_copy = (
            isinstance(formulas[0], exp.Column) if formulas else name in table.declared_lineage
        )
        if is_copy and len(origin.feeds) == 1:
            (found[name],) = origin.feeds
    return found


def _result(table: CompiledModel, tables: Tables, with_counts: bool) -> Relation:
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
        if not with_counts:
            for count in list(tree.find_all(exp.Count)):
                count.set("this", exp.Star())
        return Derivation(inputs.__getitem__).query(tree, {})
    rows = stated.pop("*", Origin()).steering("filter")
    return Relation.opaque(stated.items(), rows)
