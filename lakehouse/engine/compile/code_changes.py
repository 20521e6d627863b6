"""Which of a table's columns a change to its code may give other values. No row is read.

It serves a plan alone. A build goes by the digests of the rows that it computes.
"""

from lakehouse.engine.compile.columns import control_columns
from lakehouse.engine.compile.tables import CompiledModel
from lakehouse.storage.records import Code, TableHeader


def changed_columns(old: Code | None, was: TableHeader, table: CompiledModel) -> set[str]:
    """Return the columns that are new, or whose values may differ. That is all if its rows may."""
    everything, new, now = set(table.columns), table.recorded_code, table.header
    if old is None or (old.language, new.language) != ("sql", "sql") or old.params != new.params:
        return everything
    if (was.grain, was.partition_by, was.key) != (now.grain, now.partition_by, now.key):
        return everything
    from lakehouse.engine.compile.select_lists import changed_expressions  # slow to import

    edited = changed_expressions(old.text, new.text)
    retyped = {name for name, kind in now.columns.items() if was.columns.get(name) != kind}
    # The same SQL and columns under a new hash: another argument, or a rule, has changed.
    if edited is None or (old.text == new.text and old.hash != new.hash and not retyped):
        return everything
    declared = table.declared
    steering = {*declared.key, *declared.group, *control_columns(declared).values()}
    changed = retyped | {name for name in {*everything, *steering} if name.lower() in edited}
    is_rowwise = changed.isdisjoint({*steering, declared.partition_by})
    folds_rows = declared.history and changed  # it merges the periods in which nothing changed
    return changed if is_rowwise and not folds_rows else everything
