"""A derived table whose query changes on some dates: each partition is as its own query has it."""

from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from lakehouse.engine.materialize.strategies.derived import DerivedStrategy
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.plan.strategy import Explain
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import LakeState
from lakehouse.storage.records import Fingerprint, Outcome
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey


class DatedStrategy(DerivedStrategy):
    """It hands each partition to the strategy of its query, which knows nothing of the others."""

    def fingerprints(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, Fingerprint]:
        table = self.table
        return {
            key: replace(wanted, contract=table.contract_hash)
            for one in table.queries
            for key, wanted in DerivedStrategy(one).fingerprints(lake, calendar).items()
            if table.as_of(key) is one
        }

    def explainer(self, lake: LakeState, calendar: Calendar) -> Explain:
        each = {
            t.code_hash: DerivedStrategy(t).explainer(lake, calendar) for t in self.table.queries
        }
        return lambda key, old, new: each[self.table.as_of(key).code_hash](key, old, new)

    def outdated(self, lake: LakeState, calendar: Calendar) -> dict[PartitionKey, str]:
        return DerivedStrategy(self.table.queries[0]).outdated(lake, calendar)

    def stage(self, context: Context, steps: Sequence[Step]) -> list[Outcome]:
        outcomes = []
        for one, own in groupby(steps, lambda step: self.table.as_of(step.partition)):
            outcomes += DerivedStrategy(one).stage(context, list(own))
        return outcomes
