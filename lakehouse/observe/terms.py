"""A table's contract as plain terms: each check that it implies, and its data dictionary."""

from collections.abc import Iterator
from dataclasses import dataclass

from lakehouse.contracts import catalog as checks
from lakehouse.contracts.catalog import CLAUSES, Check, graded
from lakehouse.contracts.checks import checks_of
from lakehouse.engine.clauses.freshness import freshness_limit
from lakehouse.engine.clauses.latency import latency_limit
from lakehouse.engine.compiled import Compiled, CompiledTable
from lakehouse.storage.types import sql_type


@dataclass(frozen=True)
class Term:
    check: Check
    limit: float | None
    detail: str = ""  # what it is checked against, if its name does not say
    is_error: bool = False


@dataclass(frozen=True)
class DescribedColumn:
    """A column in the data dictionary."""

    name: str
    type: str
    required: bool
    unit: str | None
    description: str | None
    rules: list[str]


def dictionary(table: Compiled) -> list[DescribedColumn]:
    if not isinstance(table, CompiledTable):
        described = table.declared.described
        return [
            DescribedColumn(name, sql_type(kind), not described[name].optional, None, None, [])
            for name, kind in table.declared.types.items()
        ]
    declared, units = table.declared.pandera.columns, table.declared.units
    return [
        DescribedColumn(
            name,
            sql_type(kind),
            name in table.rules.required,
            units.get(name),
            declared[name].description if name in declared else None,
            [r.check.error or r.check.name for r in table.rules.all if r.column == name],
        )
        for name, kind in table.columns.items()
    ]


def terms(table: Compiled) -> list[Term]:
    """In the order of the clauses."""
    found = []
    for term in _terms(table):
        default = term.check.verdict(0, 0, blocking=term.is_error or term.check.is_error)
        (verdict,) = graded(table.declared.contract, [default])
        found.append(Term(term.check, term.limit, term.detail, verdict.blocking))
    return sorted(found, key=lambda term: list(CLAUSES).index(term.check.clause))


def _terms(table: Compiled) -> Iterator[Term]:
    contract, fresh = table.declared.contract, freshness_limit(table)
    if isinstance(table, CompiledTable):
        yield Term(checks.EVENT_LAG, fresh)
    yield Term(checks.INPUT_AGE, fresh)
    yield Term(checks.BACKLOG, contract.seconds("backlog") or fresh)
    yield Term(checks.PUBLICATION_AGE, fresh)
    if not isinstance(table, CompiledTable):
        yield Term(checks.READABLE, 0)
        return
    yield from _row_terms(table)
    yield Term(checks.REPRODUCED, 0)
    yield Term(checks.REPRODUCTION_AGE, contract.seconds("reproduce_every"))
    yield from (Term(checks.EVIDENCE.of(kind), 0) for kind in contract.evidence)
    for check, start in ((checks.EVENT_LATENCY, "event"), (checks.ARRIVAL_LATENCY, "arrival")):
        yield Term(check, latency_limit(table, start), f"p{contract.latency.percentile:g}")
    for check in (
        checks.CPU,
        checks.BYTES_READ,
        checks.BYTES_STORED,
        checks.MONEY,
        checks.COST_RISE,
    ):
        yield Term(check, getattr(contract.cost, check.name))
    for extent, check in checks.DRILLS.items():
        yield Term(check, contract.seconds(f"replay_{extent}"))
    yield Term(checks.DRILL_AGE, contract.seconds("drill_every"))


def _row_terms(table: CompiledTable) -> Iterator[Term]:
    declared, contract = table.declared, table.declared.contract
    for check in checks_of(declared, table.rules):
        detail = ", ".join(declared.key) if check is checks.UNIQUE_KEY else ""
        yield Term(check, declared.max_invalid if check.unit == "share" else 0, detail)
    if table.may_repeat_across:
        yield Term(checks.UNIQUE_ACROSS, 0)
    if table.watches_volume:
        yield Term(checks.VOLUME, contract.volume)
    for column in table.nullable:
        limit = contract.max_nulls.get(column)
        detail = "warns if it suddenly empties" if limit is None else ""
        yield Term(checks.NULL_RATE.of(column), limit, detail, is_error=limit is not None)
    for columns, dimension in contract.dimensions.items():
        yield Term(checks.REFERENCES.of(",".join(columns)), 0, dimension)
    for each in contract.reconciliations:
        for own, other in each.totals.items():
            yield Term(checks.RECONCILED.of(own), each.tolerance, f"{other} of {each.name}")
    for name, sql in contract.checks.items():
        yield Term(checks.OWN_SQL.of(name), 0, " ".join(sql.split()))
    optional = [
        (declared.grain, Term(checks.GAPS, 0)),
        (contract.sequence, Term(checks.SEQUENCE.of(str(contract.sequence)), 0)),
        (declared.source, Term(checks.ACCOUNTED, 0)),
        (contract.compatibility, Term(checks.COMPATIBLE, 0, str(contract.compatibility))),
        (contract.dictionary, Term(checks.DICTIONARY, 0)),
        (contract.until, Term(checks.RETIRED, 0, str(contract.until))),
    ]
    yield from (term for applies, term in optional if applies)
