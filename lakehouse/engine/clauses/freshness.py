"""How far a table is behind the clock. Days off do not count."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cache

import polars as pl

from lakehouse.contracts.catalog import BACKLOG, EVENT_LAG, INPUT_AGE, PUBLICATION_AGE, Check
from lakehouse.engine.compiled import Compiled, CompiledSource, CompiledTable
from lakehouse.engine.context import Context
from lakehouse.engine.deliveries import counting, usable
from lakehouse.engine.recipes import recipes
from lakehouse.engine.scan import landed_files, new_files
from lakehouse.tables.calendar import Grain, period_of
from lakehouse.tables.verdict import Verdict


def freshness_limit(table: Compiled) -> float | None:
    declared, cadence = table.declared.contract.seconds("freshness"), table.rhythm.cadence
    return 2 * cadence.total_seconds() if declared is None and cadence else declared


class Freshness:
    def __init__(self, context: Context) -> None:
        self._context, self._tables = context, context.workspace.tables
        # Tables share what is upstream of them.
        self.newest_event: Callable[[str], datetime | None] = cache(self._newest_event)
        self.waiting_since: Callable[[str], datetime | None] = cache(self._waiting_since)

    def verdicts(self, table: Compiled) -> Iterator[Verdict]:
        context, limit = self._context, freshness_limit(table)

        def age(check: Check, since: datetime | None, fault: str, absent: str) -> Verdict:
            if since is None:
                return check.unmeasured(absent, limit)
            lag = table.rhythm.between(since, context.calendar.judged_at)
            return check.judge(round(lag.total_seconds(), 3), limit, fault)

        if isinstance(table, CompiledTable):
            newest = self.newest_event(table.name)
            yield age(EVENT_LAG, newest, "its newest event is {} old", "it has no rows")
        source, arrived = self._quietest_source(table)
        source = "it" if source == table.name else source
        yield age(
            INPUT_AGE,
            arrived,
            f"{source} has delivered nothing for {{}}",
            f"{source} has never delivered",
        )
        yield self._backlog(table, table.declared.contract.seconds("backlog") or limit)
        versions = context.draft.table(table.name).published.values()
        times = (
            version.published_at or context.calendar.now for version in versions if version.files
        )
        fault = "it has published no rows for {}"
        yield age(PUBLICATION_AGE, max(times, default=None), fault, "it has no rows")

    def _backlog(self, table: Compiled, limit: float | None) -> Verdict:
        ancestry = self._context.workspace.project.ancestry(table.name)
        now = self._context.calendar.now
        since, name = min((self.waiting_since(name) or now, name) for name in ancestry)
        fault = f"a delivery has waited {{}} to reach {name}"
        waited = max(0.0, (now - since).total_seconds())
        return BACKLOG.judge(waited, limit, fault)

    def _quietest_source(self, table: Compiled) -> tuple[str, datetime | None]:
        sources = self._context.workspace.project.sources(table.name)
        regular = [source for source in sources if source.cadence is not None] or sources
        newest = {}
        for source in regular:
            deliveries = usable(self._context.draft.table(source.name).deliveries.values())
            if not deliveries:
                return source.name, None
            newest[source.name] = max(delivery.known_at for delivery in deliveries)
        return min(newest.items(), key=lambda item: item[1])

    def _newest_event(self, name: str) -> datetime | None:
        """A date counts to its end, but no row is newer than the inputs that it came from."""
        table, zone = self._tables[name], self._context.calendar.zone
        versions = [v for v in self._context.draft.table(name).published.values() if v.files]
        if isinstance(table, CompiledSource) or not versions:
            return None
        declared = table.declared
        own = max(filter(None, (version.newest_event for version in versions)), default=None)
        if own and table.columns.get(declared.time_column or "") != pl.Date:
            return own
        reads = [read for read in declared.reads if read.reach != "as_known"]
        given = max(filter(None, (self.newest_event(read.name) for read in reads)), default=None)
        if own is None:
            built = versions[0].published_at or self._context.calendar.now
            return given and min(given, built) if self.waiting_since(name) else given
        is_month = declared.grain == "month" and declared.time_column == declared.partition_by
        grain: Grain = "month" if is_month else "day"
        last = given and period_of("day", given - timedelta(microseconds=1), zone).end
        return min(filter(None, [period_of(grain, own, zone).end, last]))

    def _waiting_since(self, name: str) -> datetime | None:
        """When the oldest of what a table has yet to publish was there for it to take."""
        context, table = self._context, self._tables[name]
        draft, state = context.draft, context.draft.table(name)
        if isinstance(table, CompiledSource):
            if (landed := context.landed.get(name)) is None:
                landed = landed_files(table.declared, context.workspace.settings)
            files = new_files(landed, state.deliveries.values())
            return min((file.landed_at for file in files), default=None)
        times: list[datetime] = []
        if table.declared.source:
            deliveries = draft.table(table.declared.source).deliveries
            counts = counting(deliveries.values(), is_keyed=table.declared.is_keyed)
            times += [deliveries[key].seen_at for key in counts - state.entries.keys()]
        behind = {
            key: version
            for key, recipe in recipes(table, draft, context.calendar).items()
            for version in [state.partition(key).published]
            if recipe.inputs != (version.recipe.inputs if version else "")
        }
        if table.declared.source:
            for entry in (entry for entry in state.entries.values() if entry.counts and behind):
                fed = (behind[key] for key in (*entry.partitions, entry.arrival) if key in behind)
                if any(not version or entry.key not in version.first_published for version in fed):
                    times.append(deliveries[entry.key].seen_at)
        else:
            for key, version in behind.items():
                times += self._input_times(table, key, version.release if version else 0)
        return min(times, default=None)

    def _input_times(self, table: CompiledTable, key: str, since: int) -> Iterator[datetime]:
        draft, calendar = self._context.draft, self._context.calendar
        own = calendar.grid(table.declared.grain).period(key)
        for read in table.declared.reads:
            state = draft.table(read.name)
            for other in calendar.grid(state.header.grain).within(read.period(own, calendar)):
                version = state.partition(other).published
                if version and version.release > since:
                    yield version.published_at or calendar.now
