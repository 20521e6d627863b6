"""Recording a table's outcomes in the transaction, and holding together what must go together."""

from collections.abc import Mapping, Set
from datetime import datetime

from msgspec.structs import replace

from lakehouse.engine.audit.partitions import Outcomes
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.materialize.strategies import planner_for, strategy_for
from lakehouse.engine.plan.fingerprints import with_current_digest
from lakehouse.engine.plan.gaps import open_until
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.links import link, linked_groups, unlink
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery, Hold, Outcome, Partition, Version
from lakehouse.tables.partitioning import WHOLE, PartitionKey


def apply_results(context: Context, table: CompiledTable, outcomes: Outcomes) -> None:
    """Record each outcome, after holding those that cannot be published without a held one."""
    transaction, state = context.transaction, context.state(table.name)
    outcomes = dict(outcomes)
    groups = linked_groups(state)
    for group in groups:
        holds = {key: outcomes.get(key) or state.partition(key).hold for key in sorted(group)}
        if failed := [k for k, h in holds.items() if isinstance(h, Hold) and h.cause != "link"]:
            _hold(outcomes, group, f"a key moved between it and {failed[0]}, which is held")
    left = [key for key in state.filled if not isinstance(outcomes.get(key), Version)]
    if left and table.has_other_columns(state):
        reason = f"the table's columns have changed, and {min(left)} cannot be rebuilt with them"
        _hold(outcomes, set(outcomes), reason)
    elif outcomes or not any(part.rolled_back_from for part in state.partitions.values()):
        transaction.set_header(table.name, strategy_for(table).header(context))

    ends, number = open_until(table, context.calendar), transaction.number
    known = context.sources(table.name).deliveries
    transaction.put(
        table.name, [_record(number, state, known, k, o, ends.get(k)) for k, o in outcomes.items()]
    )
    # Only now are the digests known of partitions that were compared with each other.
    parts = (context.state(table.name).partition(k) for k in outcomes if outcomes[k].dependencies)
    transaction.put(table.name, [_with_current_dependencies(part, transaction) for part in parts])

    stale = planner_for(context).stale(table.name, transaction) if groups else {}
    for group in (group for group in groups if group.isdisjoint(stale)):
        unlink(transaction, table.name, group)
        link_downstream(context, table, group)


def link_downstream(context: Context, table: CompiledTable, group: Set[PartitionKey]) -> None:
    """Link each child's matching partitions, so that a key changes day there in one release too."""
    own = context.calendar.partitioning(table.grain)
    for name in context.workspace.project.children(table.name):
        periods = (own.period(key) for key in group if key in own)
        keys = context.calendar.partitioning(context.tables[name].grain).within_any(periods)
        if keys & context.state(name).published.keys():
            link(context.transaction, name, [keys])


def mark_gaps(context: Context) -> None:
    """Mark the published partitions that are incomplete, and unmark those that no longer are."""
    transaction, gaps = context.transaction, planner_for(context).gaps
    known = {*transaction.changed, *transaction.base.manifest.tables}
    for name in (name for name in context.tables if name in known):
        incomplete = gaps.incomplete(context.tables[name], transaction)
        parts = context.state(name).partitions.values()
        flipped = [p for p in parts if p.published and p.gaps != (p.key in incomplete)]
        transaction.put(
            name, [replace(p, gaps=not p.gaps, release=transaction.number) for p in flipped]
        )


def _with_current_dependencies(part: Partition, lake: LakeState) -> Partition:
    latest = part.hold or part.published
    assert latest is not None
    current = tuple(with_current_digest(each, lake) for each in latest.dependencies)
    if part.hold:
        return replace(part, hold=replace(part.hold, dependencies=current))
    return replace(part, published=replace(latest, dependencies=current))


def _hold(outcomes: Outcomes, keys: set[PartitionKey], reason: str) -> None:
    for key in keys:
        if isinstance(passed := outcomes.get(key), Version):
            outcomes[key] = Hold(passed.fingerprint, "link", reason, passed.verdicts)


def _record(
    number: int,
    state: TableState,
    known: Mapping[str, Delivery],
    key: PartitionKey,
    outcome: Outcome,
    until: datetime | None,
) -> Partition:
    """Return a partition's record once it has an outcome. `known` has its table's deliveries."""
    part = replace(state.partition(key), release=number, rolled_back_from=None)
    if isinstance(outcome, Hold):
        return replace(part, hold=outcome)
    if not outcome.release:
        shown = part.published.first_published if part.published else {}
        deliveries = state.merged[key].deliveries if key in state.merged else ()
        first_published = {
            d: shown.get(d) or _shown_before(known.get(d), shown) or number for d in deliveries
        }
        outcome = replace(outcome, release=number, first_published=first_published)
    was = part.published
    restates = bool(was and was.digest not in ("", outcome.digest) and part.open_until is None)
    restated = part.restated or (restates and key != WHOLE)
    return replace(part, published=outcome, hold=None, open_until=until, restated=restated)


def _shown_before(delivery: Delivery | None, shown: Mapping[str, int]) -> int | None:
    """Return the last release that first showed one of the deliveries that one has absorbed."""
    return max(filter(None, map(shown.get, delivery.absorbs if delivery else ())), default=None)
