"""Checks on a partition against those before it. Only records are read."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cache, cached_property, partial
from statistics import median

from msgspec.structs import replace

from lakehouse.contracts.catalog import NULL_RATE, VOLUME
from lakehouse.contracts.check import Check
from lakehouse.engine.audit.forecast import WEEK, Forecast, forecast
from lakehouse.engine.audit.row_checks import Finding
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.storage.records import CheckDependency, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey, Period, is_coarser, key_of
from lakehouse.tables.verdict import Verdict

_WEEKS = 8
_FEWEST_DAYS = 3
_FEWEST_ROWS = 10  # to tell a column that has gone null from chance
_ALL_BUT_EMPTY = 0.99


@dataclass(frozen=True)
class Baselines:
    """Checks a partition's volume and null rates against the same figures before it."""

    table: CompiledTable
    calendar: Calendar
    sound: Mapping[PartitionKey, Version]  # the partitions that are not held

    def findings(self, key: PartitionKey, version: Version) -> Iterator[Finding]:
        """Yield the verdicts on one partition."""
        keys = self._before(key) if self._reach else {}
        sound, rows = self.sound, self._rows
        earlier = {ago: rows(other) for ago, other in keys.items() if other in sound}
        if self.table.has(VOLUME) and self.table.grain:  # snapshots are judged as they are built
            verdict = self._volume(key, version.rows, earlier)
            ends = [(keys[max(keys)], keys[min(keys)])] if keys else []
            compared = (CheckDependency(self.table.name, *each, skips_held=True) for each in ends)
            yield Finding(key, verdict, tuple(compared))
        if version.files:
            week = [self.sound[keys[ago]] for ago in range(1, WEEK + 1) if earlier.get(ago)]
            yield from (Finding(key, verdict) for verdict in self._null_rates(version, week))

    def affected_by(self, changed: Iterable[PartitionKey]) -> list[PartitionKey]:
        """Return the sound partitions that changed, or whose baselines may have one that did."""
        if not self._reach:
            return []
        partitioning = self.calendar.partitioning(self.table.grain)
        places = sorted(partitioning.positions[key] for key in changed if key in partitioning)
        reach = (self._reach + 1) * 24 if self.table.grain == "hour" else self._reach
        return [
            key
            for place, key in enumerate(partitioning.keys)
            if (count := bisect_right(places, place)) and place - places[count - 1] <= reach
            if key in self.sound
        ]

    @cached_property
    def _rows(self) -> Callable[[PartitionKey], int]:
        """A function that counts a sound partition's rows. Each is in dozens of baselines."""
        return cache(lambda key: self.sound[key].rows)

    @cached_property
    def _days(self) -> Period:
        return self.calendar.days(self.calendar.start, self.calendar.last_day)

    @cached_property
    def _is_long(self) -> bool:
        return is_coarser(self.table.grain, "day")

    @cached_property
    def _reach(self) -> int:
        """How many days the checks look back, or how many periods of a longer grain."""
        if self.table.grain is None or not (self.table.has(VOLUME) or self._nullable):
            return 0
        return _WEEKS * WEEK if self.table.has(VOLUME) and not self._is_long else WEEK

    @cached_property
    def _nullable(self) -> dict[str, Check]:
        columns = (term.columns[0] for term in self.table.terms_of(NULL_RATE))
        return {column: NULL_RATE.of(column) for column in columns}

    def _before(self, key: PartitionKey) -> dict[int, PartitionKey]:
        """Return the working days before a day, or the same hour on each, by how many days ago.

        For a longer grain, they are the periods before it that the calendar has all of.
        """
        partitioning = self.calendar.partitioning(self.table.grain)
        if self._is_long:
            before = partitioning.keys[: partitioning.positions[key]][-self._reach :]
            periods = enumerate(reversed(before), 1)
            return {ago: other for ago, other in periods if not self._is_cut_short(other)}
        local = partitioning.period(key).start.astimezone(self.calendar.zone)
        today, at = local.toordinal(), self._working_keys(local.time().replace(fold=0))
        return {ago: other for ago in range(1, self._reach + 1) if (other := at(today - ago))}

    @cached_property
    def _working_keys(self) -> Callable[[time], Callable[[int], PartitionKey | None]]:
        """For a local time, a function from a day's ordinal to its partition then."""
        return cache(lambda at: cache(partial(self._working_key, at)))

    def _working_key(self, at: time, ordinal: int) -> PartitionKey | None:
        """Return the partition of a local time, or None on a day off."""
        assert self.table.grain
        if self.table.schedule.is_off(day := date.fromordinal(ordinal)):
            return None
        zone = self.calendar.zone
        return key_of(self.table.grain, datetime.combine(day, at, zone).astimezone(UTC), zone)

    def _is_cut_short(self, key: PartitionKey) -> bool:
        """Return whether the calendar starts or ends inside a partition's period."""
        calendar, days = self.calendar, self._days
        period = calendar.partitioning(self.table.grain).period(key)
        return period.start < days.start or (calendar.end is not None and days.end < period.end)

    def _volume(self, key: PartitionKey, rows: int, earlier: Mapping[int, int]) -> Verdict:
        limit = self.table.contract.volume
        assert limit is not None
        if why := self._why_unmeasured(key, rows, earlier):
            return VOLUME.unmeasured(why, limit)
        if self._is_long:
            expected = Forecast(median(earlier.values()))
            usual = f"the earlier {self.table.grain}s' median of {expected.usual:,.0f}"
        else:
            expected = forecast({ago: count for ago, count in earlier.items() if count}, rows)
            usual = f"the {expected.usual:,} expected from the weeks before"
        if not self.table.contract.declares_volume:
            limit = max(limit, expected.ordinary_share(rows))
        side = "above" if rows > expected.usual else "below"
        fault = f"its {rows:,} rows are {{}} {side} {usual}"
        return VOLUME.judge(abs(rows - expected.usual) / expected.usual, limit, fault)

    def _why_unmeasured(self, key: PartitionKey, rows: int, earlier: Mapping[int, int]) -> str:
        """Return why a partition's volume cannot be judged, or nothing if it can."""
        if not self._is_long and key.day and self.table.schedule.is_off(key.day):
            return "a day off"
        if self._is_cut_short(key):
            return "the calendar has only part of its period"
        if self.calendar.now < self.calendar.partitioning(self.table.grain).period(key).end:
            return "its period has not ended"
        if self._is_long:
            is_enough = len(earlier) >= _FEWEST_DAYS and median(earlier.values())
            return "" if is_enough else f"too few {self.table.grain}s with rows before it"
        if sum(map(bool, earlier.values())) < _FEWEST_DAYS:
            return "too few days with rows before it"
        if rows or self.table.contract.declares_volume:
            return ""
        weekdays = [count for ago, count in earlier.items() if ago % WEEK == 0]
        if weekdays and 2 * weekdays.count(0) >= len(weekdays):
            return "it is usually empty on this day of the week"
        return "" if earlier[min(earlier)] else "it is still empty, which `gaps` reports"

    def _null_rates(self, version: Version, week: list[Version]) -> Iterator[Verdict]:
        declared, rows = self.table.contract.max_nulls, version.rows
        for column, check in self._nullable.items():
            share = version.nulls.get(column, 0) / rows
            fault = f"{column} is null in {{}} of its rows"
            if column in declared:
                yield check.judge(share, declared[column], fault, blocking=True)
            elif share <= _ALL_BUT_EMPTY or (rows >= _FEWEST_ROWS and _is_filled(column, week)):
                yield check.judge(share, _ALL_BUT_EMPTY, fault)
            else:
                why = "it is empty, and there is too little to tell whether that is usual"
                yield replace(check.unmeasured(why, _ALL_BUT_EMPTY), observed=share)


def _is_filled(column: str, week: list[Version]) -> bool:
    """Return whether a column usually has values in some partitions."""
    shares = (other.nulls.get(column, 0) / other.rows for other in week)
    usual = [each for each in shares if each <= _ALL_BUT_EMPTY]  # a fault is no baseline
    return bool(usual) and median(usual) < 0.5
