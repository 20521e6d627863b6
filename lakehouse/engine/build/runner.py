"""Taking one transaction through each table in turn: ingest, plan, materialize, audit, record."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from lakehouse.engine.audit.partitions import audit_partitions, revised_warnings
from lakehouse.engine.build.stand_ins import stand_ins
from lakehouse.engine.commit.results import apply_results, mark_gaps
from lakehouse.engine.commit.whole_transactions import groups_among, hold_as_one
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.ingest.screening import screened_sources, screening
from lakehouse.engine.materialize.reuse import found_in_environment
from lakehouse.engine.materialize.strategies import planner_for, strategy_for
from lakehouse.engine.materialize.strategies.base import Strategy
from lakehouse.engine.materialize.writer import hold_for
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.change import PartitionSet
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Hold, Outcome
from lakehouse.tables.partitioning import PartitionKey

logger = logging.getLogger(__name__)


class BuildRunner:
    """Runs the steps of a build in one context. `steps` has all that it planned."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.steps: list[Step] = []
        self._waiting: dict[str, Set[PartitionKey]] = {}  # to be ingested, with what to read again

    def ingest(self, names: Iterable[str], reread: PartitionSet) -> None:
        """Bring bronze and the ledgers up to date, so that it can be told what is stale.

        A table that joins a lookup waits until that is built.
        """
        self._waiting |= {name: reread.get(name, set()) for name in names}
        people, screened = screened_sources(self.context, list(self._waiting))
        with screening(self.context, people, screened) if people else nullcontext():
            for name in screened:
                self._ingest(name)
        for name in list(self._waiting):
            if not self.context.tables[name].declared.lookups:
                self._ingest(name)

    def _ingest(self, name: str) -> None:
        with self.context.runtime.metered(name):
            strategy_for(self.context.tables[name]).ingest(self.context, self._waiting.pop(name))
        if self.context.request.mode == "build":
            self.context.store.start_sync()

    def build(self, requested: PartitionSet, forced: PartitionSet) -> None:
        """Build what is forced, what is requested and stale, and what those then make stale."""
        context, project = self.context, self.context.workspace.project
        left = dict.fromkeys(context.tables)
        # A database's readers go first, so that nothing is built on rows that are then taken back.
        groups = groups_among(project, requested) if context.request.mode == "build" else []
        for group in groups:
            needed, before = project.upstream(group), {}
            for name in [name for name in left if name in needed]:
                del left[name]
                if name in group:
                    before[name] = self._take_whole(name, forced.get(name, set()))
                else:
                    self._take(name, requested.get(name), forced.get(name, set()))
            hold_as_one(context.transaction, before)
        for name in left:
            self._take(name, requested.get(name), forced.get(name, set()))

    def _take_whole(self, name: str, forced: Set[PartitionKey]) -> TableState:
        """Build all that is stale in a table, and what waits for another. Returns it as it was."""
        context, was = self.context, self.context.state(name)
        keys = context.calendar.partitioning(context.tables[name].grain).keys
        waiting = {key for key in keys if (h := was.partition(key).hold) and h.cause == "link"}
        self._take(name, set(keys), forced | waiting)
        return was

    def _take(self, name: str, wanted: Set[PartitionKey] | None, forced: Set[PartitionKey]) -> None:
        context = self.context
        current: Set[PartitionKey] = set()
        if name in self._waiting:
            self._ingest(name)
        if wanted is not None:
            with context.runtime.metered(name):
                current = self._build(context.tables[name], wanted, forced)
        if context.request.mode == "build" and name in context.transaction.tables:
            self._revise_warnings(name, current)

    def _build(
        self, table: CompiledTable, wanted: Set[PartitionKey], forced: Set[PartitionKey]
    ) -> Set[PartitionKey]:
        """Build a table. Return the partitions whose audit saw the table as it now is."""
        context, lake = self.context, self.context.transaction
        wanted = wanted | forced
        planner, audits = planner_for(context), context.request.mode == "build"
        if table.contract.wait:
            mark_gaps(context)
        steps = planner.steps(table.name, lake.base, lake, wanted, forced)
        current: Set[PartitionKey] = set()
        while True:
            reasons = Counter(step.reason for step in steps)
            logger.info("%s: %s", table.name, dict(reasons) or "up to date")
            for batch in self._rounds(table, steps, forced):
                outcomes = self._reuse(table, batch)
                batch = [
                    dataclasses.replace(s, is_reused=True) if s.partition in outcomes else s
                    for s in batch
                ]
                others = [step for step in batch if not step.is_reused]
                outcomes.update(self._run(strategy_for(table), others))
                audited = audit_partitions(context, table, outcomes) if audits else outcomes
                apply_results(context, table, audited)
                self.steps += batch
                current = set() if audited.keys() & lake.table(table.name).holds else set(audited)
            # What was just recorded may be what another partition was compared with.
            if not audits or not (steps := planner.steps_to_recheck(table.name, lake, wanted)):
                return current
            steps = [dataclasses.replace(s, is_forced=s.partition in forced) for s in steps]

    def _revise_warnings(self, name: str, current: Set[PartitionKey]) -> None:
        """Record the warnings that this build has changed on other partitions. No row is read."""
        revised = revised_warnings(self.context, name, current)
        if not revised:
            return
        self.context.transaction.put(name, revised)
        done = {step.partition for step in self.steps if step.table == name and step.is_work}
        self.steps += [
            Step(name, part.key, "recheck", "its baseline changed", version.fingerprint)
            for part in revised
            if part.key not in done and (version := part.published)
        ]

    def _rounds(
        self, table: CompiledTable, steps: list[Step], forced: Set[PartitionKey]
    ) -> Iterator[list[Step]]:
        """Yield the steps that can run together. Each round is recorded before the next is made."""
        if not (table.windows.previous and steps):
            yield steps
            return
        context, chosen = self.context, {step.partition for step in steps}
        for step in planner_for(context).in_order(table.name, context.transaction, chosen, forced):
            if context.request.mode != "replay" or step.partition in chosen:
                yield [step]

    def _reuse(self, table: CompiledTable, steps: Sequence[Step]) -> dict[PartitionKey, Outcome]:
        """Return an outcome for each step whose rows an environment has built already."""
        builds = [step for step in steps if step.action == "build"]
        found = found_in_environment(self.context, table.name, builds)
        pairs = [(step, found[step.partition]) for step in builds if step.partition in found]
        return strategy_for(table).reuse(self.context, pairs) if pairs else {}

    def _run(
        self, strategy: Strategy[Any], steps: Sequence[Step]
    ) -> Iterator[tuple[PartitionKey, Outcome]]:
        context, is_plan = self.context, self.context.request.mode == "plan"
        for step in (step for step in steps if step.action == "hold"):
            yield step.partition, Hold(step.fingerprint, "input", step.reason)

        builds = [step for step in steps if step.action == "build"]
        if is_plan and not strategy.builds_in_plan:
            outcomes: Iterable[Outcome] = stand_ins(context, strategy.table, builds)
        else:
            outcomes = strategy.materialize(context, builds)
        yield from zip((step.partition for step in builds), outcomes, strict=True)

        rechecks = {
            s.partition: s.fingerprint for s in steps if s.action == "recheck" and not is_plan
        }
        published = context.state(strategy.table.name).published
        for key, verdicts in zip(rechecks, strategy.recheck(context, list(rechecks)), strict=True):
            version = replace(published[key], fingerprint=rechecks[key]).with_verdicts(verdicts)
            yield key, hold_for(rechecks[key], verdicts) or version
