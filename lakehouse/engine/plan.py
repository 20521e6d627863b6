"""Plan: which partitions are out of date, and which of those a build takes on. It does no I/O."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Literal

from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.draft import Lake
from lakehouse.engine.gaps import blockers
from lakehouse.engine.links import linked_groups
from lakehouse.engine.recipes import as_it_stands, changed_inputs, recipes
from lakehouse.engine.reshape import has_other_columns
from lakehouse.engine.scope import Scope
from lakehouse.storage.records import Partition, Recipe
from lakehouse.storage.release import TableState
from lakehouse.tables.calendar import Calendar, Grid

Action = Literal[
    "build",
    "recheck",  # judge the published rows again
    "hold",  # because of an input
    "stay_held",  # since nothing about it has changed
    "stay_rolled_back",  # likewise
]


_COMPARED = "what it was compared with changed"


@dataclass(frozen=True)
class Step:
    table: str
    partition: str
    action: Action
    reason: str
    recipe: Recipe

    @property
    def is_work(self) -> bool:
        return self.action not in ("stay_held", "stay_rolled_back")


@dataclass(frozen=True)
class Planner:
    tables: Mapping[str, Compiled]
    calendar: Calendar
    follows: bool = False  # what a build changes, it builds, whether or not it was published

    def requested(self, scope: Scope, lake: Lake) -> dict[str, set[str]]:
        """The partitions in a scope, with the missing ones that their windows need."""
        wanted = {name: set(self._grid(name).within(scope.period)) for name in scope.tables}
        for name in scope.tables if scope.follows is not None else ():
            wanted[name] |= _fed_since(name, lake, scope.follows or 0) & {*self._grid(name).keys}
        for name in reversed(scope.tables):
            table, grid = self.tables[name], self._grid(name)
            if not isinstance(table, CompiledTable) or len(wanted[name]) == len(grid.keys):
                continue
            for read in table.declared.reads:
                is_same_grain = self.tables[read.name].declared.grain == table.declared.grain
                is_needed = read.reach == "trailing" or (read.reach == "same" and is_same_grain)
                if read.name in wanted and is_needed:
                    periods = (read.period(grid.period(key), self.calendar) for key in wanted[name])
                    needed = {key for p in periods for key in self._grid(read.name).within(p)}
                    wanted[read.name] |= needed - lake.table(read.name).published.keys()
        return wanted

    def stale(self, name: str, lake: Lake, forced: Set[str] = frozenset()) -> dict[str, Step]:
        table, state = self.tables[name], lake.table(name)
        blocked = self._blockers(table, lake)
        steps = {}
        for key, recipe in recipes(table, lake, self.calendar).items():
            part = state.partition(key)
            if _is_settled(part, recipe) and key not in blocked and key not in forced:
                continue
            due = _due(table, part, recipe, blocked.get(key)) or self._has_ended(table, part)
            if (not due or due[0] == "stay_held") and key not in blocked and _has_moved(part, lake):
                due = "build" if part.hold else "recheck", _COMPARED
            if key in forced and key not in blocked and (due is None or due[0] != "build"):
                due = "build", "forced"
            if due:
                steps[key] = Step(name, key, *due, recipe)
        return steps

    def steps(
        self, name: str, before: Lake, now: Lake, requested: Set[str], forced: Set[str]
    ) -> list[Step]:
        """What to do for one table, now that the build has changed the lake upstream of it."""
        table, state = self.tables[name], now.table(name)
        stale = self.stale(name, now, forced)
        chosen = stale.keys() & requested
        others = [step for key, step in stale.items() if key not in chosen]
        chosen |= self._made_wrong(table, before, now, others)
        groups = linked_groups(state)
        if isinstance(table, CompiledTable) and has_other_columns(table, state):
            held = (key for key, part in state.partitions.items() if part.hold)
            groups.append({*chosen, *state.published, *held})
        for group in groups:
            if any(stale[key].is_work for key in group & chosen):
                stale |= {key: _with_its_group(stale[key], state) for key in group & stale.keys()}
                chosen |= group
        return [step for key, step in stale.items() if key in chosen]

    def second_chances(self, name: str, lake: Lake, requested: Set[str]) -> list[Step]:
        if not any(_has_moved(part, lake) for part in lake.table(name).partitions.values()):
            return []
        keys = {key for key, step in self.stale(name, lake).items() if step.reason == _COMPARED}
        return self.steps(name, lake, lake, keys & requested, frozenset())

    def _has_ended(self, table: Compiled, part: Partition) -> tuple[Action, str] | None:
        """Only now can it be told whether a period's rows are too few."""
        has_ended = part.open_until is not None and part.open_until <= self.calendar.now
        if has_ended and isinstance(table, CompiledTable) and table.watches_volume:
            return "recheck", "its period has ended"
        return None

    def _made_wrong(self, table: Compiled, before: Lake, now: Lake, steps: list[Step]) -> set[str]:
        """Of stale partitions that were not asked for, those that this build itself made so."""
        if not steps:
            return set()
        state, recipe_was = now.table(table.name), recipes(table, before, self.calendar)
        blocked_was, blocked = self._blockers(table, before), self._blockers(table, now)
        return {
            key
            for key, recipe in ((step.partition, step.recipe) for step in steps)
            if recipe != recipe_was[key] or blocked.get(key) != blocked_was.get(key)
            if self.follows
            or isinstance(table, CompiledSource)
            or state.partition(key).published
            or state.partition(key).hold
        }

    def _grid(self, name: str) -> Grid:
        return self.calendar.grid(self.tables[name].declared.grain)

    def _blockers(self, table: Compiled, lake: Lake) -> dict[str, str]:
        if isinstance(table, CompiledSource):
            return {}
        return blockers(table, self.tables, lake, self.calendar)


def _fed_since(name: str, lake: Lake, release: int) -> set[str]:
    """Another build may have taken those deliveries, and left their partitions as out of range."""
    state = lake.table(name)
    deliveries = lake.table(state.header.source or "").deliveries
    taken = (key for key, delivery in deliveries.items() if delivery.release > release)
    fresh = filter(None, map(state.entries.get, taken))
    return {key for entry in fresh for key in entry.partitions}


def _is_settled(part: Partition, recipe: Recipe) -> bool:
    """As nearly all are: published as it should be, with nothing that could reopen it."""
    version = part.published
    return (
        version is not None
        and version.recipe == recipe
        and not (version.against or part.hold or part.open_until or part.rolled_back_from)
    )


def _has_moved(part: Partition, lake: Lake) -> bool:
    latest = part.hold or part.published
    return (
        latest is not None
        and bool(latest.against)
        and any(each != as_it_stands(each, lake) for each in latest.against)
    )


def _with_its_group(step: Step, state: TableState) -> Step:
    """What was left only for the sake of others is built when they are."""
    hold = state.partition(step.partition).hold
    if step.action == "stay_rolled_back" or (
        step.action == "stay_held" and hold and hold.cause == "link"
    ):
        return replace(step, action="build", reason="it goes with a partition that is being built")
    return step


def _due(
    table: Compiled, part: Partition, recipe: Recipe, blocker: str | None
) -> tuple[Action, str] | None:
    hold = part.hold
    if part.rolled_back_from is not None and part.rolled_back_from == recipe.fingerprint:
        return "stay_rolled_back", "rolled back"
    if blocker and hold and hold.reason == blocker:
        return "stay_held", f"held: {blocker}"
    if blocker:
        return "hold", blocker
    if hold and hold.cause == "input":
        return "build", "its input is no longer held"
    if hold and hold.recipe == recipe:
        return "stay_held", f"held: {hold.reason}"
    last = hold or part.published
    if last is None:
        return "build", "missing"
    if last.recipe.code != recipe.code:
        return "build", "its code changed"
    if last.recipe.inputs != recipe.inputs:
        if isinstance(table, CompiledSource) or table.declared.source:
            return "build", "its deliveries changed"
        return "build", f"its input {', '.join(changed_inputs(table, last.recipe, recipe))} changed"
    if last.recipe.contract != recipe.contract:
        return "build" if hold else "recheck", "its contract changed"
    return None
