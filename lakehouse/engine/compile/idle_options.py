"""Refusing the parts of a contract that could never have an effect on their table."""

from collections.abc import Iterator, Mapping

from lakehouse.contracts.catalog import ALWAYS_ERRORS, INPUT_AGE, NULL_RATE, VOLUME
from lakehouse.contracts.check import Term
from lakehouse.engine.compile.tables import CompiledModel, CompiledTable
from lakehouse.errors import DeclarationError
from lakehouse.tables.contract import Cost

Tables = Mapping[str, CompiledTable]


def refuse_idle_options(table: CompiledTable, tables: Tables) -> None:
    """Raise DeclarationError if a contract promises what nothing would check."""
    for check in (_volume, _severities, _objectives, _nulls, _delivered_rows):
        for problem in check(table, tables):
            raise DeclarationError(table.name, f"in its contract, {problem}")


def _volume(table: CompiledTable, tables: Tables) -> Iterator[str]:
    is_model = isinstance(table, CompiledModel)
    if is_model and table.contract.declares_volume and not table.has(VOLUME):
        yield (
            "volume compares partitions or snapshots, and it has neither. "
            "Remove it, or bound the rows with checks=."
        )


def _severities(table: CompiledTable, tables: Tables) -> Iterator[str]:
    for name, severity in table.contract.severity.items():
        terms = [term for term in table.terms if name in _names(term)]
        if name in ALWAYS_ERRORS or severity == "warning":  # a check that never runs holds nothing
            continue
        if not terms:
            yield f"severity names {name}, which it is not checked for. Declare that, or remove it."
        elif not any(_can_fail(table, term) for term in terms):
            yield f"{name} is an error, but has no limit to break. Give it one, or remove it."


def _names(term: Term) -> tuple[str, ...]:
    return term.check.name, term.check.name.partition(":")[0], term.check.clause


def _can_fail(table: CompiledTable, term: Term) -> bool:
    """Return whether a term has a limit, or is a null rate, which earlier partitions can fail."""
    return term.limit is not None or (NULL_RATE.name in _names(term) and table.grain is not None)


def _objectives(table: CompiledTable, tables: Tables) -> Iterator[str]:
    contract, is_timed = table.contract, table.limits[INPUT_AGE.name] is not None
    has_latency = bool(table.reads) and (is_timed or contract.latency.arrival is not None)
    needs = {
        "freshness": (is_timed, "freshness="),
        "latency": (has_latency, "latency=, on a silver or gold table"),
        "ready_by": (contract.ready_by is not None, "ready_by=, on a silver or gold table"),
    }
    for name, (is_met, need) in needs.items():
        if contract.objectives.get(name) and not is_met:
            yield f"the objective {name} has nothing to measure. It needs {need}."


def _nulls(table: CompiledTable, tables: Tables) -> Iterator[str]:
    if isinstance(table, CompiledModel):
        for name in sorted(table.contract.max_nulls.keys() - table.schema_columns.keys()):
            yield f"max_nulls names {name}, which the engine fills in. Remove it."


def _delivered_rows(table: CompiledTable, tables: Tables) -> Iterator[str]:
    """Latency and cost go by delivered rows, which are followed from partition to partition."""
    latency, cost = table.contract.latency, table.contract.cost
    if latency.event is None and latency.arrival is None and cost == Cost():
        return
    ancestry = [table]
    for each in ancestry:
        ancestry += [tables[r.name] for r in each.reads if r.name not in (t.name for t in ancestry)]
    origins = [t for t in ancestry if t.declared.source and (t.grain or not table.grain)]
    if not origins:
        yield (
            "latency and cost cannot be measured, since no delivered row belongs to one of its "
            "partitions. Set them on the table that reads the source."
        )
    elif latency.event is not None and not any(t.declared.time_column for t in origins):
        yield f"the latency of events needs their time. Give {origins[0].name} event_time=."
