"""Checks that rest on a record: of a reproduction, a drill, or an attestation."""

from collections.abc import Iterator
from datetime import datetime

from lakehouse.contracts.catalog import DRILL_AGE, DRILLS, EVIDENCE, REPRODUCED, REPRODUCTION_AGE
from lakehouse.contracts.check import Check
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.records import ReplayResult
from lakehouse.tables.verdict import Verdict


def reproducibility(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check a table's last reproduction, and the attestations that it must have."""
    if table.has(REPRODUCED):
        last = _last_replay(context, table, REPRODUCED)
        never = f"never reproduced. Run `lakehouse reproduce {table.name}`"
        if last is None:
            yield REPRODUCED.unmeasured(never, 0)
        else:
            fault = f"its last reproduction differed: {last.fault}"
            yield REPRODUCED.judge(last.observed, 0, fault)
        times = [last.at] if last else []
        yield _age(REPRODUCTION_AGE, context, table, times, "reproduction", never)
    if table.contract.evidence:
        yield from _evidence(context, table)


def _evidence(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check attestations. One on a release counts while the table has the rows that it had then."""
    digest, names = context.state(table.name).digest, _names(context, table)
    latest = {
        (each.kind, each.table, each.release): each
        for each in context.workspace.log.journal.attestations()
        if (digest in map(each.digests.get, names) if each.release else each.table in names)
    }
    for kind in table.contract.evidence:
        check, own = EVIDENCE.of(kind), [each for each in latest.values() if each.kind == kind]
        if not own:
            command = f"lakehouse attest {kind} --table {table.name} --owner WHO --expires DAY"
            yield check.failure(f"it has no evidence of {kind}. Run `{command}`", threshold=0)
        else:
            best = max(own, key=lambda each: each.expires)
            fault = f"its evidence of {kind} expired after {best.expires}. Ask {best.owner}"
            yield check.judge(max(0, (context.calendar.today - best.expires).days), 0, fault)


def recoverability(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check how a table's last drills went, and how old they are."""
    if not table.has(DRILL_AGE):
        return
    times = []
    for extent, check in DRILLS.items():
        last, limit = _last_replay(context, table, check), table.limits[check.name]
        if last is None:
            command = "lakehouse drill --month" if extent == "month" else "lakehouse drill"
            yield check.unmeasured(f"no {extent} was drilled. Run `{command}`", limit)
        elif last.fault:
            yield check.failure(f"its last drill did not recover it: {last.fault}")
        else:
            yield check.judge(last.observed, limit, f"a {extent} took {{}} to replay")
        if last:
            times.append(last.at)
    yield _age(DRILL_AGE, context, table, times, "drill", "never drilled. Run `lakehouse drill`")


def _names(context: Context, table: CompiledTable) -> list[str]:
    return [table.name, *context.state(table.name).header.former_names]


def _last_replay(context: Context, table: CompiledTable, check: Check) -> ReplayResult | None:
    journal = context.workspace.log.journal
    found = (journal.last_replay(name, check.name) for name in _names(context, table))
    return max(filter(None, found), key=lambda result: result.at, default=None)


def _age(
    check: Check,
    context: Context,
    table: CompiledTable,
    times: list[datetime],
    noun: str,
    never: str,
) -> Verdict:
    if not times:
        return check.unmeasured(never, table.limits[check.name])
    age = max(0.0, (context.calendar.now - max(times)).total_seconds())
    return check.judge(age, table.limits[check.name], f"its last {noun} is {{}} old")
