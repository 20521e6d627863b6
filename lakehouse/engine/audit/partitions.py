"""Checks on partitions that passed by themselves, against other partitions and tables."""

from collections import defaultdict
from collections.abc import Sequence, Set
from itertools import chain

from msgspec.structs import replace

from lakehouse.contracts.catalog import UNIQUE_ACROSS, VOLUME, graded
from lakehouse.contracts.validation import as_warnings
from lakehouse.engine.audit.baselines import Baselines
from lakehouse.engine.audit.row_checks import Finding, RowChecks
from lakehouse.engine.audit.table_tests import findings_of_tests
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.materialize.writer import hold_for
from lakehouse.engine.runtime.context import Context
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Hold, Outcome, Partition, Version
from lakehouse.tables.partitioning import PartitionKey

Outcomes = dict[PartitionKey, Outcome]


def audit_partitions(context: Context, table: CompiledTable, outcomes: Outcomes) -> Outcomes:
    """Return the same outcomes with more verdicts. A partition that fails an error is held."""
    state, result = context.state(table.name), dict(outcomes)
    passing = {key: each for key, each in sorted(outcomes.items()) if isinstance(each, Version)}
    if not passing:
        return result

    def add(key: PartitionKey, version: Version, findings: Sequence[Finding]) -> Outcome:
        verdicts = graded(table.contract, (table.masked(each.verdict) for each in findings))
        if state.partition(key).approves(version.fingerprint):
            verdicts = as_warnings(verdicts)
        # A key that a dimension has is seldom taken away. A baseline moves with any late file.
        pairs = zip(findings, verdicts, strict=True)
        watched = (
            f
            for f, v in pairs
            if f.is_watched or v.blocks or (v.blocking and v.check == VOLUME.name)
        )
        dependencies = (*version.dependencies, *(d for f in watched for d in f.dependencies))
        both = (*version.verdicts, *verdicts)
        is_blocked = any(verdict.blocks for verdict in verdicts)
        hold = hold_for(version.fingerprint, both, version.rejects) if is_blocked else None
        return replace(hold or version.with_verdicts(both), dependencies=dependencies)

    found = defaultdict(list)
    tested = findings_of_tests(context, table, passing)
    for finding in chain(RowChecks(context, table, passing).findings(), tested):
        found[finding.partition].append(finding)
    sound = {key: version for key, version in _sound(state).items() if key not in outcomes}
    baselines = Baselines(table, context.calendar, sound)
    for key, version in passing.items():  # in order, since a held day is in no later baseline
        findings = [*found[key], *baselines.findings(key, version)]
        result[key] = add(key, replace(version, dependencies=()), findings)
        if isinstance(result[key], Version):
            sound[key] = version

    # A held partition goes on serving its old keys, which may clash with others in their turn.
    while table.has(UNIQUE_ACROSS):
        passing = {key: each for key, each in sorted(result.items()) if isinstance(each, Version)}
        others = {key: version for key, version in state.published.items() if key not in passing}
        clashes = RowChecks(context, table, passing).unique_across(others)
        tried = {f.partition: add(f.partition, passing[f.partition], [f]) for f in clashes}
        if not (held := {key: each for key, each in tried.items() if isinstance(each, Hold)}):
            return result | tried
        result |= held
    return result


def revised_warnings(context: Context, name: str, current: Set[PartitionKey]) -> list[Partition]:
    """Return new records for a table's partitions whose baselines have moved in this transaction.

    So a warning does not depend on the order in which days were built. `current` are known to be
    right already. An error is left to the planner, since it may have to hold the partition.
    """
    state = context.state(name)
    sound, before = _sound(state), _sound(context.transaction.base.table(name))
    same = {key for key in sound.keys() & before if sound[key].digest == before[key].digest}
    if not (changed := {*sound, *before} - same):
        return []
    table, revised = context.tables[name], []
    baselines = Baselines(table, context.calendar, sound)
    for key in (key for key in baselines.affected_by(changed) if key not in current):
        found = graded(table.contract, (f.verdict for f in baselines.findings(key, sound[key])))
        warnings, was = {v.check: v for v in found if not v.blocking}, sound[key].verdicts
        if (verdicts := tuple(warnings.get(v.check, v) for v in was)) != was:
            version, release = sound[key].with_verdicts(verdicts), context.transaction.number
            revised.append(replace(state.partitions[key], published=version, release=release))
    return revised


def _sound(state: TableState) -> dict[PartitionKey, Version]:
    """Return the published partitions that are not held."""
    return {key: each for key, each in state.published.items() if not state.partitions[key].hold}
