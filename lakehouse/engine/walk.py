"""Taking a draft through each selected table in turn: scan, plan, stage, settle."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.gaps import mark_gaps, open_until
from lakehouse.engine.ledger.feeds import update_feeds
from lakehouse.engine.ledger.intake import enter_deliveries
from lakehouse.engine.links import link, linked_groups, unlink
from lakehouse.engine.plan import Planner, Step
from lakehouse.engine.recheck import recheck
from lakehouse.engine.scan import scan
from lakehouse.engine.stage import Outcome, hold_for, stage_source, stage_table
from lakehouse.hashing import hash_of
from lakehouse.storage.records import Hold, Version


@dataclass
class Walk:
    context: Context
    pretend: bool = False  # find out what would be built, running as few queries as that takes
    steps: list[Step] = field(default_factory=list)

    def through(self, requested: Mapping[str, Set[str]]) -> "Walk":
        context, draft = self.context, self.context.draft
        tables = context.workspace.tables
        planner = Planner(tables, context.calendar)
        for name, keys in requested.items():
            table = tables[name]
            if isinstance(table, CompiledTable) and table.declared.contract.wait:
                mark_gaps(tables, draft, context.calendar)
            self._take_in(table)
            steps = planner.steps(name, draft.base, draft, keys, context.forced.get(name, set()))
            outcomes = dict(self._carry_out(table, steps))
            self._settle(table, outcomes, planner)
            self.steps += steps
        return self

    def _take_in(self, table: Compiled) -> None:
        draft = self.context.draft
        if isinstance(table, CompiledSource):
            scan(self.context, table)
            return
        before = draft.table(table.name)
        header = replace(table.header, pages=before.header.pages, release=before.header.release)
        draft.update(table.name, header=header)
        if table.declared.source:
            enter_deliveries(self.context, table)
            update_feeds(self.context, table, before)
        else:
            draft.update(table.name, entries={}, feeds={})

    def _carry_out(self, table: Compiled, steps: Sequence[Step]) -> Iterator[tuple[str, Outcome]]:
        context = self.context
        yield from (
            (s.partition, Hold(s.recipe, "input", s.reason)) for s in steps if s.action == "hold"
        )

        builds = [step for step in steps if step.action == "build"]
        outcomes: Iterator[Outcome]
        if isinstance(table, CompiledSource):
            outcomes = stage_source(context, table, builds)
        elif self.pretend and not table.declared.history:  # a timeline decides what is stale
            outcomes = (Version(s.recipe, s.recipe.inputs and hash_of(s)) for s in builds)
        else:
            outcomes = stage_table(context, table, builds)
        yield from zip((step.partition for step in builds), outcomes, strict=True)

        rechecks = [step for step in steps if step.action == "recheck" and not self.pretend]
        published = context.draft.table(table.name).published
        judged = recheck(context, table, [step.partition for step in rechecks])
        for step, verdicts in zip(rechecks, judged, strict=True):
            version = replace(published[step.partition], recipe=step.recipe, verdicts=verdicts)
            yield step.partition, hold_for(step.recipe, verdicts) or version

    def _settle(self, table: Compiled, outcomes: dict[str, Outcome], planner: Planner) -> None:
        """Record outcomes in the draft, holding together what a moved key ties together."""
        draft, calendar = self.context.draft, self.context.calendar
        state = draft.table(table.name)
        groups = linked_groups(state)
        for group in groups:
            latest = {key: outcomes.get(key) or state.partition(key).hold for key in sorted(group)}
            failed = [k for k, o in latest.items() if isinstance(o, Hold) and o.cause != "link"]
            for key, outcome in latest.items():
                if failed and isinstance(outcome, Version):
                    reason = f"a key moved between it and {failed[0]}, which is held"
                    outcomes[key] = Hold(outcome.recipe, "link", reason, outcome.verdicts)

        parts = []
        for key, outcome in outcomes.items():
            part = replace(state.partition(key), release=draft.number)
            if isinstance(outcome, Hold):
                parts.append(replace(part, hold=outcome))
            else:
                until = open_until(table, key, calendar)
                parts.append(replace(part, published=outcome, hold=None, open_until=until))
        draft.put(table.name, parts)

        stale = planner.stale(table.name, draft).keys() if groups else set()
        for group in groups:
            if not group & stale:
                unlink(draft, table.name, group)
                self._hand_down(table, group)

    def _hand_down(self, table: Compiled, group: set[str]) -> None:
        """A move that is published here is still to be published downstream."""
        workspace, calendar = self.context.workspace, self.context.calendar
        own = calendar.grid(table.declared.grain)
        for name in workspace.project.children(table.name):
            grid = calendar.grid(workspace.tables[name].declared.grain)
            keys = {k for key in group if key in own for k in grid.within(own.period(key))}
            if keys & self.context.draft.table(name).published.keys():
                link(self.context.draft, name, [keys])
