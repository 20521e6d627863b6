"""Which partitions are stale, and which of those a build takes on."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial

from lakehouse.contracts.catalog import VOLUME
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.compile.windows.derive import ExplainedWindow
from lakehouse.engine.plan.fingerprints import with_current_digest, with_previous
from lakehouse.engine.plan.gaps import FOLLOWS_A_HOLD, Gaps
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.plan.steps import Action, Step
from lakehouse.engine.plan.strategy import Explain, PlanStrategy
from lakehouse.engine.state.links import linked_groups
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import Fingerprint, Partition
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import WHOLE, PartitionKey

_IN_A_GROUP = "it goes with a partition that is being built"


@dataclass(frozen=True)
class Planner:
    """Compares what each partition was built from with what it should be built from."""

    tables: Mapping[str, CompiledTable]
    calendar: Calendar
    strategy_for: Callable[[CompiledTable], PlanStrategy]
    follows: bool = False  # build whatever the build changes, whether or not it was published

    @property
    def gaps(self) -> Gaps:
        return Gaps(self.tables, self.calendar, self.strategy_for)

    def requested(self, scope: Scope, lake: LakeState) -> dict[str, set[PartitionKey]]:
        """Return the partitions in a scope, with the missing ones that their windows need."""
        cuts = {name: self.calendar.partitioning(self.tables[name].grain) for name in scope.tables}
        wanted = {name: set(cuts[name].within(scope.period)) for name in scope.tables}
        if scope.follows is not None:
            for name in scope.tables:
                wanted[name] |= _delivered_since(name, lake, scope.follows) & {*cuts[name].keys}
        for name in reversed(scope.tables):
            table, own = self.tables[name], cuts[name]
            if table.windows.previous and (last := max(wanted[name], default=None)):
                earlier = {key for key in own.keys if key < last}
                wanted[name] |= earlier - lake.table(name).published.keys()
            if len(wanted[name]) >= len(own.keys):
                continue
            for window in table.windows.inputs:
                theirs = self.tables[window.name].grain
                if window.name in wanted and _takes_along(window, theirs == table.grain):
                    needed = window.keys(wanted[name], table.grain, theirs, self.calendar)
                    wanted[window.name] |= needed - lake.table(window.name).published.keys()
        return wanted

    def stale(
        self, name: str, lake: LakeState, forced: Set[PartitionKey] = frozenset()
    ) -> dict[PartitionKey, Step]:
        """Return a step for each of a table's partitions that is not up to date, or is forced."""
        table, state, steps = self.tables[name], lake.table(name), {}
        blocked, strategy = self.gaps.blockers(table, lake), self.strategy_for(table)
        step_for = partial(self._step, table, lake, strategy.explainer(lake, self.calendar))
        outdated = strategy.outdated(lake, self.calendar)
        for key, wanted in strategy.fingerprints(lake, self.calendar).items():
            step = step_for(state.partition(key), wanted, blocked.get(key), key in forced)
            if key in outdated and (step is None or step.action == "recheck"):
                step = Step(name, key, "build", outdated[key], wanted)
            if step:
                steps[key] = step
        return steps

    def in_order(
        self, name: str, lake: LakeState, chosen: Set[PartitionKey], forced: Set[PartitionKey]
    ) -> Iterator[Step]:
        """Yield the steps of a table that reads its partition before. Record each before the next.

        It takes in all that is stale before the chosen partitions. After them it goes on through
        the published ones, until one is up to date.
        """
        if not chosen:
            return
        table, last = self.tables[name], max(chosen)
        blocked, strategy = self.gaps.by_other_tables(table, lake), self.strategy_for(table)
        step_for = partial(self._step, table, lake, strategy.explainer(lake, self.calendar))
        before = Partition(WHOLE)  # nothing, for the first
        for key, wanted in strategy.fingerprints(lake, self.calendar).items():
            part = lake.table(name).partition(key)
            if (windows := table.as_of(key).windows).previous:
                wanted = with_previous(wanted, len(windows.all), before.published)
            blocker = blocked.get(key) or (FOLLOWS_A_HOLD if before.hold else None)
            step = step_for(part, wanted, blocker, key in forced)
            if key > last and not (step and step.is_work and (part.published or part.hold)):
                return
            if step:
                yield step
            before = lake.table(name).partition(key)

    def steps(
        self,
        name: str,
        before: LakeState,
        now: LakeState,
        requested: Set[PartitionKey],
        forced: Set[PartitionKey] = frozenset(),
    ) -> list[Step]:
        """Return what to do for one table, now that the build has changed what is upstream."""
        table, state, stale = self.tables[name], now.table(name), self.stale(name, now, forced)
        chosen = stale.keys() & requested
        if others := [step for key, step in stale.items() if key not in chosen]:
            chosen |= self._made_stale(table, before, now, others)
        groups = linked_groups(state)
        if table.has_other_columns(state):
            groups.append({*chosen, *state.published, *state.holds})
        for group in groups:
            if any(stale[key].is_work for key in group & chosen):
                stale |= {key: _with_its_group(stale[key], state) for key in group & stale.keys()}
                chosen |= group
        if table.declared.tests and any(stale[key].is_work for key in chosen & stale.keys()):
            # A test sees the whole table, so what it held may pass beside what is built now.
            held = (k for k, hold in state.holds.items() if hold.cause == "check" and k in stale)
            for key in (key for key in held if stale[key].action == "stay_held"):
                stale[key] = replace(stale[key], action="build", reason=_IN_A_GROUP)
                chosen.add(key)
        return [step for key, step in stale.items() if key in chosen]

    def steps_to_recheck(
        self, name: str, lake: LakeState, requested: Set[PartitionKey]
    ) -> list[Step]:
        """Return steps for the partitions whose checks compared them with what has just changed."""
        if not any(_has_moved(part, lake) for part in lake.table(name).partitions.values()):
            return []
        keys = {key for key, step in self.stale(name, lake).items() if step.has_moved_dependency}
        return self.steps(name, lake, lake, keys & requested)

    def _step(
        self,
        table: CompiledTable,
        lake: LakeState,
        explain: Explain,
        part: Partition,
        wanted: Fingerprint,
        blocker: str | None,
        is_forced: bool,
    ) -> Step | None:
        if _is_up_to_date(part, wanted) and not (blocker or is_forced):
            return None
        due = self._due(table, part, wanted, blocker, explain)
        is_idle = not blocker and (not due or due[0] == "stay_held")
        has_moved = is_idle and _has_moved(part, lake)
        if has_moved:
            due = ("build" if part.hold else "recheck"), "what it was compared with changed"
        if is_forced and not blocker and (due is None or due[0] != "build"):
            due = "build", "forced"
        return Step(table.name, part.key, *due, wanted, is_forced, has_moved) if due else None

    def _due(
        self,
        table: CompiledTable,
        part: Partition,
        wanted: Fingerprint,
        blocker: str | None,
        explain: Explain,
    ) -> tuple[Action, str] | None:
        """Return the first reason for which a partition is not up to date, and what to do."""
        hold, last = part.hold, part.hold or part.published
        if part.rolled_back_from is not None and part.rolled_back_from == wanted.value:
            return "stay_rolled_back", "rolled back"
        if blocker and hold and hold.reason == blocker:
            return "stay_held", f"held: {blocker}"
        if blocker:
            return "hold", blocker
        if hold and hold.cause == "input":
            return "build", "its input is no longer held"
        if hold and hold.fingerprint == wanted:
            return "stay_held", f"held: {hold.reason}"
        if last is None:
            return "build", "missing"
        if not table.as_of(part.key).is_its_code(last.fingerprint.code):
            return "build", "its code changed"
        if last.fingerprint.inputs != wanted.inputs:
            return "build", explain(part.key, last.fingerprint, wanted)
        if last.fingerprint.contract != wanted.contract:
            return ("build" if hold else "recheck"), "its contract changed"
        if part.open_until and part.open_until <= self.calendar.now and table.has(VOLUME):
            return "recheck", "its period has ended"  # only now can its rows be too few
        return None

    def _made_stale(
        self, table: CompiledTable, before: LakeState, now: LakeState, steps: list[Step]
    ) -> set[PartitionKey]:
        """Return those of some stale partitions that this build itself made stale."""
        strategy, state = self.strategy_for(table), now.table(table.name)
        wanted_before = strategy.fingerprints(before, self.calendar)
        blocked_before, blocked = (self.gaps.blockers(table, lake) for lake in (before, now))
        builds_new = self.follows or strategy.builds_unasked
        found = set()
        for step in steps:
            key = step.partition
            has_new_blocker = blocked.get(key) != blocked_before.get(key)
            has_changed = step.fingerprint != wanted_before[key] or has_new_blocker
            if has_changed and (builds_new or key in state.published or state.partition(key).hold):
                found.add(key)
        return found


def _takes_along(window: ExplainedWindow, is_same_grain: bool) -> bool:
    """Return whether a range grows to the missing partitions in a window, or is built without."""
    if window.shape.is_own_period:
        return is_same_grain
    return window.shape.is_bounded and window.read.window != "covering"


def _delivered_since(name: str, lake: LakeState, release: int) -> set[PartitionKey]:
    """Return the partitions for which deliveries taken after a release have rows.

    Another build may have taken those deliveries, and left the partitions as out of its range.
    """
    state = lake.table(name)
    deliveries = Sources(lake, state.header.sources).deliveries
    taken = (key for key, delivery in deliveries.items() if delivery.release > release)
    return {key for entry in map(state.entries.get, taken) if entry for key in entry.partitions}


def _is_up_to_date(part: Partition, wanted: Fingerprint) -> bool:
    """Return True for the usual case: published as it should be, with nothing to reopen it."""
    version = part.published
    return (
        version is not None
        and version.fingerprint == wanted
        and not (version.dependencies or part.hold or part.open_until or part.rolled_back_from)
    )


def _has_moved(part: Partition, lake: LakeState) -> bool:
    """Return whether something that a partition's checks compared it with has changed."""
    latest = part.hold or part.published
    return any(d != with_current_digest(d, lake) for d in latest.dependencies) if latest else False


def _with_its_group(step: Step, state: TableState) -> Step:
    """Turn a step into a build, if it was left alone only for the sake of its group."""
    hold = state.partition(step.partition).hold
    is_held_by_link = step.action == "stay_held" and hold and hold.cause == "link"
    if is_held_by_link or step.action == "stay_rolled_back":
        return replace(step, action="build", reason=_IN_A_GROUP)
    return step
