"""Taking a draft through each selected table in turn: take in, plan, stage, settle."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from lakehouse.engine.bronze import read_deliveries
from lakehouse.engine.clauses.compare import compare
from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.gaps import mark_gaps
from lakehouse.engine.ledger.feeds import update_feeds
from lakehouse.engine.ledger.intake import enter_deliveries
from lakehouse.engine.plan import Planner, Step
from lakehouse.engine.recheck import recheck
from lakehouse.engine.scan import scan
from lakehouse.engine.settle import settle
from lakehouse.engine.stage import Outcome, hold_for, stage_source, stage_table
from lakehouse.hashing import hash_of
from lakehouse.storage.records import Hold, Version


@dataclass
class Walk:
    context: Context
    pretend: bool = False  # find out what would be built, running as few queries as that takes
    follows: bool = False
    compares: bool = True  # a replay is after the rows, not how they stand among today's others
    steps: list[Step] = field(default_factory=list)

    def take_in(self, names: Iterable[str], settled_for: timedelta | None) -> None:
        """Bring bronze and the ledgers up to date. With no `settled_for`, take no new delivery."""
        for name in names:
            with self.context.metered(name):
                self._take_in(self.context.workspace.tables[name], settled_for)

    def build(self, requested: Mapping[str, Set[str]]) -> None:
        tables = self.context.workspace.tables
        for name in (name for name in tables if name in requested):
            with self.context.metered(name):
                self._build(tables[name], requested[name])

    def _take_in(self, table: Compiled, settled_for: timedelta | None) -> None:
        context, draft = self.context, self.context.draft
        if isinstance(table, CompiledSource):
            if settled_for is not None:
                scan(context, table.declared, settled_for)
            read_deliveries(context, table)
        elif table.declared.source:
            before = draft.table(table.name)
            enter_deliveries(context, table)
            update_feeds(context, table, before)
        else:
            draft.update(table.name, entries={}, feeds={})

    def _build(self, table: Compiled, requested: Set[str]) -> None:
        context, draft, name = self.context, self.context.draft, table.name
        planner = Planner(context.workspace.tables, context.calendar, self.follows)
        if table.declared.contract.wait:
            mark_gaps(context.workspace.tables, draft, context.calendar)
        steps = planner.steps(name, draft.base, draft, requested, context.forced.get(name, set()))
        while True:
            outcomes = dict(self._carry_out(table, steps))
            compares = self.compares and not self.pretend
            if compares and isinstance(table, CompiledTable):
                outcomes = compare(context, table, outcomes)
            settle(context, table, outcomes)
            self.steps += steps
            # What was just published may be what another partition was compared with.
            if not compares or not (steps := planner.second_chances(name, draft, requested)):
                return

    def _carry_out(self, table: Compiled, steps: Sequence[Step]) -> Iterator[tuple[str, Outcome]]:
        context = self.context
        for step in steps:
            if step.action == "hold":
                yield step.partition, Hold(step.recipe, "input", step.reason)

        builds = [step for step in steps if step.action == "build"]
        outcomes: Iterator[Outcome]
        if isinstance(table, CompiledSource):
            outcomes = stage_source(context, table, builds)
        elif self.pretend and not table.declared.history:  # a timeline decides what is stale
            outcomes = (_stand_in(step, context.draft.number) for step in builds)
        else:
            outcomes = stage_table(context, table, builds)
        yield from zip((step.partition for step in builds), outcomes, strict=True)

        rechecks = [step for step in steps if step.action == "recheck" and not self.pretend]
        published = context.draft.table(table.name).published
        judged = recheck(context, table, [step.partition for step in rechecks])
        for step, verdicts in zip(rechecks, judged, strict=True):
            version = replace(published[step.partition], recipe=step.recipe).with_verdicts(verdicts)
            yield step.partition, hold_for(step.recipe, verdicts) or version


def _stand_in(step: Step, release: int) -> Version:
    """Rows unlike any others, so that all that reads them is stale. No input gives no rows."""
    recipe = step.recipe
    digest = hash_of(step.partition, recipe.fingerprint) if recipe.inputs else ""
    return Version(recipe, digest, release=release)
