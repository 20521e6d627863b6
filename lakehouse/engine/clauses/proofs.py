"""The clauses that rest on a record: of a reproduction, a drill, or someone's word."""

from collections.abc import Iterator
from datetime import datetime

from lakehouse.contracts.catalog import (
    DRILL_AGE,
    DRILLS,
    EVIDENCE,
    REPRODUCED,
    REPRODUCTION_AGE,
    Check,
)
from lakehouse.engine.compiled import Compiled, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.tables.verdict import Verdict


def reproducibility(context: Context, table: Compiled) -> Iterator[Verdict]:
    if not isinstance(table, CompiledTable):
        return
    proof = context.workspace.log.journal.proof(table.name, REPRODUCED.name)
    never = f"never reproduced. Run `lakehouse reproduce {table.name}`"
    if proof is None:
        yield REPRODUCED.unmeasured(never, 0)
    else:
        yield REPRODUCED.judge(proof.observed, 0, f"its last reproduction differed: {proof.fault}")
    limit = table.declared.contract.seconds("reproduce_every")
    yield _age(REPRODUCTION_AGE, context, proof.at if proof else None, limit, "reproduction", never)


def evidence(context: Context, table: Compiled) -> Iterator[Verdict]:
    """A release's evidence counts for as long as the table has the rows that it had then."""
    if not (kinds := table.declared.contract.evidence):
        return
    digest = context.draft.table(table.name).digest
    latest = {
        (each.kind, each.table, each.release): each
        for each in context.workspace.log.journal.attestations()
        if (each.digests.get(table.name) == digest if each.release else each.table == table.name)
    }
    for kind in kinds:
        check, own = EVIDENCE.of(kind), [each for each in latest.values() if each.kind == kind]
        if not own:
            command = f"lakehouse attest {kind} --table {table.name} --owner WHO --expires DAY"
            yield check.failure(f"it has no evidence of {kind}. Run `{command}`", threshold=0)
        else:
            best = max(own, key=lambda each: each.expires)
            fault = f"its evidence of {kind} expired after {best.expires}. Ask {best.owner}"
            yield check.judge(max(0, (context.calendar.today - best.expires).days), 0, fault)


def recoverability(context: Context, table: Compiled) -> Iterator[Verdict]:
    if not isinstance(table, CompiledTable):
        return
    contract, times = table.declared.contract, []
    for extent, check in DRILLS.items():
        proof, limit = (
            context.workspace.log.journal.proof(table.name, check.name),
            contract.seconds(f"replay_{extent}"),
        )
        if proof is None:
            command = f"lakehouse drill{' --month' * (extent == 'month')}"
            yield check.unmeasured(f"no {extent} was drilled. Run `{command}`", limit)
        elif proof.fault:
            yield check.failure(f"its last drill did not recover it: {proof.fault}")
        else:
            yield check.judge(proof.observed, limit, f"a {extent} took {{}} to replay")
        times += [proof.at] if proof else []
    never = "never drilled. Run `lakehouse drill`"
    yield _age(
        DRILL_AGE,
        context,
        max(times, default=None),
        contract.seconds("drill_every"),
        "drill",
        never,
    )


def _age(
    check: Check,
    context: Context,
    last: datetime | None,
    limit: float | None,
    noun: str,
    never: str,
) -> Verdict:
    if last is None:
        return check.unmeasured(never, limit)
    age = max(0.0, (context.calendar.now - last).total_seconds())
    return check.judge(age, limit, f"its last {noun} is {{}} old")
