"""Analysis of a query, to narrow down which input rows its output rows can have come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sqlglot import exp

from lakehouse.engine.compile.lineage.derive import Derivation
from lakehouse.engine.compile.lineage.origin import stored
from lakehouse.engine.compile.lineage.origins import PARTITIONS_TABLE
from lakehouse.engine.compile.parsing import as_it_runs
from lakehouse.storage.records import Code, TableHeader
from lakehouse.tables.windows import PARTITIONS


@dataclass(frozen=True)
class Narrowing:
    """How to match a query's output rows with the rows of one input."""

    formulas: dict[str, str]  # each output column that one input row decides, as SQL on that row
    doubt: str = ""  # why not every row of an input may have counted
    used: frozenset[str] | None = None  # the input's columns that matter. None is all
    is_decisive: bool = False  # rows that agree on the formulas go into the same output row


def narrowing(
    code: Code, own: TableHeader, inputs: Mapping[str, TableHeader], name: str
) -> Narrowing:
    """Return how the rows that some code built match the rows of its input `name`."""
    if code.language != "sql":
        return Narrowing({}, "its Python function may leave rows out")
    if code.reads_previous:
        return Narrowing({})
    tables = {n: stored(n, [*header.columns, "known_from"]) for n, header in inputs.items()}
    derivation = Derivation({**tables, PARTITIONS: PARTITIONS_TABLE}.__getitem__)
    result = derivation.query(as_it_runs(code.text), {})
    origins = {column: result.origin(column) for column in own.columns}
    roles = {role for origin in origins.values() for _, role in origin.steers}
    doubt = "its SQL filters or joins rows" if roles & {"filter", "join", "sort"} else ""
    is_timeline = any(read.table == name and read.reach == "as_known" for read in code.reads)
    is_unknown = any(origin.unknown for origin in origins.values())
    if derivation.is_entangled or derivation.reads[name] > 1 or is_unknown:
        return Narrowing({}, doubt)
    is_union = as_it_runs(code.text).find(exp.SetOperation) is not None

    def is_as_given(column: str, formula: exp.Expr) -> bool:
        """Return False if a union or the schema may have cast the value so that it differs."""
        may_be_cast = is_union or own.columns[column] in ("float", "double")
        copied = isinstance(formula.unnest(), exp.Column) and formula.unnest().name
        return not may_be_cast or inputs[name].columns.get(copied or "") == own.columns[column]

    formulas = {
        column: formula
        for column, origin in origins.items()
        if (formula := origin.formulas.get(name)) is not None
        if not is_timeline or formula.unnest().name in inputs[name].key
        if is_as_given(column, formula)
    }
    known = [formula.unnest() for formula in formulas.values()]
    keys = [key.formulas.get(name) for key in derivation.groupings]
    is_grouped = bool(keys) and all(key is not None and key.unnest() in known for key in keys)
    copied = {formula.name for formula in known if formula.key == "column"}
    has_key = bool(inputs[name].key) and copied >= set(inputs[name].key)
    is_copy = not keys and len(formulas) == len(origins)
    sql = {column: formula.sql("duckdb") for column, formula in formulas.items()}
    feeding = {column for origin in origins.values() for column in origin.feeds}
    steering = {column for origin in origins.values() for column, _ in origin.steers}
    used = frozenset(column.name for column in feeding | steering if column.table == name)
    return Narrowing(sql, doubt, used, is_grouped or has_key or is_copy)


def resting_on_other_lines(code: Code, columns: Iterable[str], source: str) -> list[str]:
    """Return the columns of a merged table that may depend on other lines of a delivery.

    In SQL, those are the ones that a window function makes. In Python, any column may.
    """
    if code.language != "sql":
        return list(columns)
    result = Derivation(lambda _: stored(source, None)).query(as_it_runs(code.text), {})
    return [c for c in columns if any(role == "window" for _, role in result.origin(c).steers)]
