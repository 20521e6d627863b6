"""Which of a table's columns are personal: those that are marked, and those made from one."""

from collections.abc import Mapping
from dataclasses import replace

from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.errors import DeclarationError
from lakehouse.hashing import hash_of

Paths = dict[str, tuple[str, ...]]  # by column: the columns that lead to it, from a marked one


def with_personal_columns(
    table: CompiledModel, tables: Mapping[str, CompiledTable], db: EmptyTables
) -> CompiledModel:
    """Return a table that knows its personal columns. Refuses one that its contract forbids."""
    inputs, marks = [tables[read.name] for read in table.reads], table.declared.marks
    marked = {f"{each.name}.{n}": path for each in inputs for n, path in each.personal.items()}
    paths: Paths = {name: () for name, is_personal in marks.items() if is_personal}
    if not (marked or paths):
        return table
    feeds = _feeds(table, tables, db) if marked or table.windows.previous else {}
    # A table that reads itself passes a mark on by one column in each round.
    for _ in range(len(table.columns) if table.windows.previous else 1):
        marked |= {f"{table.name}.{n}": (*path, f"{table.name}.{n}") for n, path in paths.items()}
        for name in (name for name in table.columns if name not in {**marks, **paths}):
            origins = marked if (own := feeds.get(name, [])) is None else own
            if origin := next((each for each in origins if each in marked), None):
                paths[name] = marked[origin]

    personal = {n: (*paths[n], f"{table.name}.{n}") for n in table.columns if n in paths}
    if not table.contract.allow_personal:
        for name, path in personal.items():
            problem = (
                f"its contract allows no personal column, and it has one: {' -> '.join(path)}."
            )
            fix = "Leave it out, or mark it as not personal if it no longer tells of anyone."
            raise DeclarationError(table.name, f"{problem} {fix}", column=name)
    hidden = {*personal, *(name for each in inputs for name in each.personal)}
    known = {*table.columns, *(name for each in inputs for name in each.columns)}
    contract_hash = hash_of(table.contract_hash, sorted(hidden))  # so that old samples are masked
    return replace(table, personal=personal, shown=known - hidden, contract_hash=contract_hash)


def _feeds(
    table: CompiledModel, tables: Mapping[str, CompiledTable], db: EmptyTables
) -> dict[str, list[str] | None]:
    """Return the input columns that each column is worked out from, or None if unknown."""

    def derive() -> dict[str, list[str] | None]:
        from lakehouse.engine.compile.lineage.origins import origins  # slow to import

        found = origins(
            table,
            {**{r.name: tables[r.name] for r in table.reads}, table.name: table},
            with_counts=False,
        )
        return {n: None if own.unknown else sorted(map(str, own.feeds)) for n, own in found.items()}

    inputs = {read.name: tables[read.name].columns for read in table.reads}
    question = ["feeds", table.code_hash, table.declared_lineage]
    return db.recall(dict[str, list[str] | None], question, inputs, derive)
