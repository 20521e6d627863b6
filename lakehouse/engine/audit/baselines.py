"""Checks on a partition against the seven periods before it. Only records are read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, timedelta
from functools import cached_property
from statistics import median

from msgspec.structs import replace

from lakehouse.contracts.catalog import NULL_RATE, VOLUME
from lakehouse.engine.audit.row_checks import Finding
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.storage.records import CheckDependency, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey, is_coarser, key_of
from lakehouse.tables.verdict import Verdict

_WEEK = 7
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
        keys = self._week_before(key) if self.table.has(VOLUME) or self._nullable else []
        week = [self.sound[other] for other in keys if other in self.sound]
        if self.table.has(VOLUME) and self.table.grain:  # snapshots are judged as they are built
            compared = (CheckDependency(self.table.name, keys[0], keys[-1]),) if keys else ()
            yield Finding(key, self._volume(key, version.rows, [v.rows for v in week]), compared)
        if version.files:
            verdicts = self._null_rates(version, [other for other in week if other.files])
            yield from (Finding(key, verdict) for verdict in verdicts)

    @cached_property
    def _nullable(self) -> list[str]:
        return [term.columns[0] for term in self.table.terms_of(NULL_RATE)]

    def _week_before(self, key: PartitionKey) -> list[PartitionKey]:
        """Return the working days before a day, or the same hour on each, oldest first.

        For a longer grain, they are the periods before it that the calendar has all of.
        """
        grain, zone = self.table.grain, self.calendar.zone
        if grain is None:
            return []
        if is_coarser(grain, "day"):
            partitioning = self.calendar.partitioning(grain)
            before = partitioning.keys[: partitioning.positions[key]][-_WEEK:]
            return [other for other in before if not self._is_cut_short(other)]
        local = self.calendar.partitioning(grain).period(key).start.astimezone(zone)
        earlier = (local - timedelta(days=back) for back in range(_WEEK, 0, -1))
        working = (moment for moment in earlier if not self.table.schedule.is_off(moment.date()))
        return [key_of(grain, moment.astimezone(UTC), zone) for moment in working]

    def _is_cut_short(self, key: PartitionKey) -> bool:
        """Return whether the calendar starts or ends inside a partition's period."""
        calendar = self.calendar
        period = calendar.partitioning(self.table.grain).period(key)
        days = calendar.days(calendar.start, calendar.last_day)
        return period.start < days.start or (calendar.end is not None and days.end < period.end)

    def _volume(self, key: PartitionKey, rows: int, week: list[int]) -> Verdict:
        limit = self.table.contract.volume
        period = self.calendar.partitioning(self.table.grain).period(key)
        is_long = is_coarser(self.table.grain, "day")
        if not is_long and key.day and self.table.schedule.is_off(key.day):
            return VOLUME.unmeasured("a day off", limit)
        if self._is_cut_short(key):
            return VOLUME.unmeasured("the calendar has only part of its period", limit)
        if self.calendar.now < period.end:
            return VOLUME.unmeasured("its period has not ended", limit)
        if len(week) < _FEWEST_DAYS or not (usual := median(week)):
            periods = f"{self.table.grain}s" if is_long else "days"
            return VOLUME.unmeasured(f"too few {periods} with rows before it", limit)
        side = "above" if rows > usual else "below"
        whose = f"the earlier {self.table.grain}s'" if is_long else "the week's"
        fault = f"its {rows:,} rows are {{}} {side} {whose} median of {usual:,.0f}"
        return VOLUME.judge(abs(rows - usual) / usual, limit, fault)

    def _null_rates(self, version: Version, week: list[Version]) -> Iterator[Verdict]:
        declared, rows = self.table.contract.max_nulls, version.rows
        for column in self._nullable:
            check, share = NULL_RATE.of(column), version.nulls.get(column, 0) / rows
            fault = f"{column} is null in {{}} of its rows"
            shares = (other.nulls.get(column, 0) / other.rows for other in week)
            usual = [each for each in shares if each <= _ALL_BUT_EMPTY]  # a fault is no baseline
            is_usually_filled = rows >= _FEWEST_ROWS and usual and median(usual) < 0.5
            if column in declared:
                yield check.judge(share, declared[column], fault, blocking=True)
            elif share <= _ALL_BUT_EMPTY or is_usually_filled:
                yield check.judge(share, _ALL_BUT_EMPTY, fault)
            else:
                why = "it is empty, and there is too little to tell whether that is usual"
                yield replace(check.unmeasured(why, _ALL_BUT_EMPTY), observed=share)
