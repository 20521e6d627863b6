"""Whether to trust a table, in an analyst's words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from lakehouse.engine.plan.steps import Step
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.monitor import Health
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import WHOLE, PartitionKey

Level = Literal["good", "caution", "bad"]
_LATELY = timedelta(days=3)
_ABOUT_THE_NUMBERS = ("freshness", "completeness", "schema", "reproducibility")


@dataclass(frozen=True)
class Trust:
    level: Level
    reasons: list[str]


@dataclass(frozen=True)
class Day:
    day: str
    weekday: int
    state: str
    note: str

    @property
    def month(self) -> str:
        return self.day[:7]


def trust(workspace: Workspace, health: Health, steps: Sequence[Step], name: str) -> Trust:
    doubts = sorted(_doubts(workspace, health, steps, name), key=lambda doubt: doubt[0] != "bad")
    level = doubts[0][0] if doubts else "good"
    return Trust(level, list(dict.fromkeys(f"{text[:1].upper()}{text[1:]}." for _, text in doubts)))


def _doubts(
    workspace: Workspace, health: Health, steps: Sequence[Step], name: str
) -> Iterator[tuple[Level, str]]:
    state, calendar = health.release.table(name), workspace.calendar(health.release)
    partitioning, ancestry = (
        calendar.partitioning(workspace.project.tables[name].grain),
        workspace.project.ancestry(name),
    )
    if not state.published:
        yield "bad", "nothing is published"
    if held := sorted(state.holds):
        yield "bad", f"{_some(held)} held, with old rows or none: {state.holds[held[-1]].reason}"
    for alert in health.firing:
        if alert.table in ancestry and alert.kind in ("indicator", "unreadable"):
            yield (
                "bad" if alert.kind == "indicator" else "caution",
                f"in {alert.table}, {alert.summary}",
            )
    own = [step for step in steps if step.table == name and step.partition in partitioning]
    # A day that has only just begun is not missed by anyone.
    stale = [
        s
        for s in own
        if s.action == "build" and (s.fingerprint.inputs or s.partition in state.published)
    ]
    if stale:
        yield "caution", f"{_some([s.partition for s in stale])} out of date ({stale[-1].reason})"
    if rolled_back := [step.partition for step in own if step.action == "stay_rolled_back"]:
        yield "caution", f"{_some(rolled_back)} rolled back"
    if gaps := sorted(key for key, part in state.partitions.items() if part.gaps and not part.hold):
        yield "caution", f"{_some(gaps)} built on inputs that are held or missing"
    for result in health.measured:
        verdict = result.verdict
        # Old gaps show in the calendar. They say nothing of today's numbers.
        is_relevant = verdict.contract in _ABOUT_THE_NUMBERS and verdict.check not in (
            "gaps",
            "publication_age",
        )
        if result.table == name and verdict.failed and (is_relevant or verdict.blocking):
            yield "bad" if verdict.blocking else "caution", verdict.message
    for other in ancestry:
        recent = calendar.partitioning(workspace.project.tables[other].grain).within(
            calendar.days((calendar.measured_at - _LATELY).date(), calendar.last_day)
        )
        parts = (health.release.table(other).partition(key) for key in recent)
        warnings = [(p.key, v) for p in parts if not p.hold for v in p.verdicts if v.failed]
        for key, verdict in warnings[-1:]:
            yield (
                "caution",
                f"on {key}{'' if other == name else f', in {other}'}, {verdict.message}",
            )


def _some(keys: Sequence[PartitionKey]) -> str:
    if len(keys) == 1:
        return "it is" if keys[0] == WHOLE else f"{keys[0]} is"
    return f"{len(keys):,} partitions from {keys[0]} to {keys[-1]} are"


def days(release: Release, calendar: Calendar, steps: Sequence[Step], name: str) -> list[Day]:
    """Each day by the worst of its partitions."""
    state, order = release.table(name), ["empty", "good", "restated", "stale", "held"]
    stale = {s.partition: s.reason for s in steps if s.table == name and s.action == "build"}
    own, daily, found = calendar.partitioning(state.header.grain), calendar.partitioning("day"), []
    for day, start in zip(daily.keys, daily.starts, strict=True):
        states = []
        for part in map(state.partition, own.within(daily.period(day))):
            rows = part.published.rows if part.published else 0
            if part.hold:
                states.append(("held", part.hold.reason))
            elif part.key in stale and (part.published or own.period(part.key).end <= calendar.now):
                states.append(("stale", stale[part.key]))
            else:
                kind = "restated" if part.restated else "good" if rows else "empty"
                states.append((kind, f"{rows:,} rows"))
        worst = max(states, key=lambda each: order.index(each[0]), default=("empty", ""))
        found.append(Day(str(day), start.astimezone(calendar.zone).weekday(), *worst))
    return found
