"""Partitions that rest on inputs that are missing or held, or on a period that has not ended."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, pairwise

from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.plan.strategy import PlanStrategy
from lakehouse.engine.state.transaction import LakeState
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey, Period

FOLLOWS_A_HOLD = "the partition before it is held"


@dataclass(frozen=True)
class Gaps:
    """Finds the gaps in a project's inputs."""

    tables: Mapping[str, CompiledTable]
    calendar: Calendar
    strategy_for: Callable[[CompiledTable], PlanStrategy]

    def blockers(self, table: CompiledTable, lake: LakeState) -> dict[PartitionKey, str]:
        """Return the partitions that must wait for an input, each with the reason."""
        keys, held = self.calendar.partitioning(table.grain).keys, lake.table(table.name).holds
        pairs = pairwise(keys) if table.windows.previous else ()
        found = {key: FOLLOWS_A_HOLD for before, key in pairs if before in held}
        return found | self.by_other_tables(table, lake)

    def by_other_tables(self, table: CompiledTable, lake: LakeState) -> dict[PartitionKey, str]:
        """Return those of the blockers that are not the table's own partition before."""
        waiting = self._in_inputs(table, lake) if table.contract.wait else {}
        found = {key: f"it waits for {name} to be complete" for key, name in waiting.items()}
        for read in table.windows.inputs:
            upstream, state = self.tables[read.name], lake.table(read.name)
            if upstream.has_other_columns(state):
                reason = f"its input {read.name} is not yet published with the columns it declares"
                if any(part.rolled_back_from for part in state.partitions.values()):
                    reason += ", since it was rolled back. Revert its code, or build with --force"
                return dict.fromkeys(self.calendar.partitioning(table.grain).keys, reason)
            if read.shape.is_own_period and upstream.grain == table.grain:
                found |= dict.fromkeys(state.holds, f"its input {read.name} is held")
        return found

    def incomplete(self, table: CompiledTable, lake: LakeState) -> set[PartitionKey]:
        """Return the partitions that rest on a gap, or were built on one that has since filled."""
        state, strategy = lake.table(table.name), self.strategy_for(table)
        if not table.reads:
            return strategy.gaps(state, self.calendar.partitioning(table.grain))
        found = set(self._in_inputs(table, lake))
        if filled := [k for k in state.published if state.partitions[k].gaps and k not in found]:
            wanted = strategy.fingerprints(lake, self.calendar)
            built = {key: state.published[key].fingerprint for key in filled if key in wanted}
            found.update(key for key in built if built[key].inputs != wanted[key].inputs)
        return found

    def _in_inputs(self, table: CompiledTable, lake: LakeState) -> dict[PartitionKey, str]:
        """Return the name of an input with a gap, for each partition that reads one."""
        found = {}
        for window in table.windows.inputs:
            upstream = self.tables[window.name]
            theirs = self.calendar.partitioning(upstream.grain)
            if gaps := self.strategy_for(upstream).gaps(lake.table(window.name), theirs):
                totals = [0, *accumulate(key in gaps for key in theirs.keys)]
                positions = window.positions(table.grain, upstream.grain, self.calendar)
                for key, runs in positions.items():
                    if any(totals[run.stop] > totals[run.start] for run in runs):
                        found[key] = window.name
        if found and table.windows.previous:  # which carries a gap forward
            first, keys = min(found), self.calendar.partitioning(table.grain).keys
            return {key: found[first] for key in keys if key > first} | found
        return found


def open_until(table: CompiledTable, calendar: Calendar) -> dict[PartitionKey, datetime]:
    """Return when each partition's period and windows end, for those that have not ended."""
    if not table.grain:
        return {}
    partitioning, found = calendar.partitioning(table.grain), {}
    bounded = [window for window in table.windows.inputs if window.shape.is_bounded]
    for key in reversed(partitioning.keys):
        own = partitioning.period(key)
        ends = (p.end for window in bounded for p in window.periods(own, calendar.zone))
        end = max([own.end, *(each for each in ends if each < Period().end)])
        if end <= calendar.now:
            break
        found[key] = end
    return found
