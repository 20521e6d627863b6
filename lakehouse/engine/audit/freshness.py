"""Checks on how far a table is behind the clock. Days off do not count."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache

import polars as pl

from lakehouse.caching import cached_by_identity
from lakehouse.contracts.catalog import BACKLOG, EVENT_LAG, INPUT_AGE, PUBLICATION_AGE
from lakehouse.contracts.check import Check
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.runtime.context import Context
from lakehouse.sources.deliveries import usable
from lakehouse.storage.records import Delivery
from lakehouse.tables.partitioning import is_coarser, period_of
from lakehouse.tables.verdict import Verdict


class Freshness:
    """Measures tables against one context's clock. What they share upstream is measured once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._newest_event: Callable[[str], datetime | None] = cache(self._find_newest_event)
        self._waiting_since: Callable[[str], datetime | None] = cache(self._find_waiting_since)

    def verdicts(self, context: Context, table: CompiledTable) -> Iterator[Verdict]:
        now = context.calendar.now

        def age(check: Check, since: datetime | None, fault: str, absent: str) -> Verdict:
            if since is None:
                return check.unmeasured(absent, table.limits[check.name])
            lag = table.schedule.between(since, context.calendar.measured_at)
            return check.judge(round(lag.total_seconds(), 3), table.limits[check.name], fault)

        if table.has(EVENT_LAG):
            newest = self._newest_event(table.name)
            yield age(EVENT_LAG, newest, "its newest event is {} old", "it has no rows")
        source, arrived = self._quietest_source(table)
        who = "it" if source == table.name else source
        absent = f"{who} has never delivered" if source else "it reads no source"
        yield age(INPUT_AGE, arrived, f"{who} has delivered nothing for {{}}", absent)
        ancestry = context.workspace.project.ancestry(table.name)
        since, name = min((self._waiting_since(name) or now, name) for name in ancestry)
        waited, limit = max(0.0, (now - since).total_seconds()), table.limits[BACKLOG.name]
        yield BACKLOG.judge(waited, limit, f"a delivery has waited {{}} to reach {name}")
        versions = context.state(table.name).filled.values()
        times = (version.published_at or now for version in versions)
        fault = "it has published no rows for {}"
        yield age(PUBLICATION_AGE, max(times, default=None), fault, "it has no rows")

    def _quietest_source(self, table: CompiledTable) -> tuple[str, datetime | None]:
        sources, newest = self._context.workspace.project.sources_of(table.name), {}
        for source in [source for source in sources if source.cadence is not None] or sources:
            if not (known_at := _last_delivered(self._context.state(source.name).deliveries)):
                return source.name, None
            newest[source.name] = known_at
        return min(newest.items(), key=lambda item: item[1], default=("", None))

    def _find_newest_event(self, name: str) -> datetime | None:
        """Return a table's newest event. A date counts to its end, but not past its inputs'."""
        table, calendar = self._context.tables[name], self._context.calendar
        versions = list(self._context.state(name).filled.values())
        column = table.declared.time_column
        if not table.has(EVENT_LAG) or not versions:
            return None
        own = max(filter(None, (version.newest_event for version in versions)), default=None)
        if own and table.columns.get(column or "") != pl.Date:
            return own
        timed = (r for r in table.reads if r.window != "as_known")
        inputs = (self._newest_event(r.name) for r in timed if r.name not in table.declared.lookups)
        given = max(filter(None, inputs), default=None)
        if own is None:
            built = versions[0].published_at or calendar.now
            return given and min(given, built) if self._waiting_since(name) else given
        is_long = is_coarser(table.grain, "day") and column == table.declared.partition_by
        if is_long and table.declared.source:  # else one row would keep it fresh for a whole year
            given = _last_delivered(self._context.sources(name).deliveries)
        end = period_of(table.grain if is_long and table.grain else "day", own, calendar.zone).end
        last = given and period_of("day", given - timedelta(microseconds=1), calendar.zone).end
        return min(end, last or end)

    def _find_waiting_since(self, name: str) -> datetime | None:
        strategy = strategy_for(self._context.tables[name])
        return min(strategy.waiting_since(self._context), default=None)


@cached_by_identity
def _last_delivered(deliveries: Mapping[str, Delivery]) -> datetime | None:
    return max((delivery.known_at for delivery in usable(deliveries.values())), default=None)
