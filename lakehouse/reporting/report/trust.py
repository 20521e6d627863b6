"""The report's answer to whether a table can be trusted, in an analyst's words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from lakehouse.engine.plan.steps import Step
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.monitor import Health
from lakehouse.tables.partitioning import WHOLE, PartitionKey

Level = Literal["good", "caution", "bad"]
_RECENT = timedelta(days=3)
_ABOUT_THE_NUMBERS = ("freshness", "completeness", "schema", "reproducibility")
# Old gaps show in the calendar. They say nothing of today's numbers.
_NOT_ABOUT_TODAY = ("gaps", "publication_age")


@dataclass(frozen=True)
class Trust:
    """How far a table can be trusted, with the most serious reason first."""

    level: Level
    reasons: list[str]


def trust(workspace: Workspace, health: Health, steps: Sequence[Step], name: str) -> Trust:
    """Rate a table by its holds, alerts, stale partitions and failed checks."""
    doubts = sorted(_doubts(workspace, health, steps, name), key=lambda doubt: doubt[0] != "bad")
    level = doubts[0][0] if doubts else "good"
    return Trust(level, list(dict.fromkeys(f"{text[:1].upper()}{text[1:]}." for _, text in doubts)))


def _doubts(
    workspace: Workspace, health: Health, steps: Sequence[Step], name: str
) -> Iterator[tuple[Level, str]]:
    """Yield each reason not to trust a table, with how serious it is."""
    state, calendar = health.release.table(name), workspace.calendar(health.release)
    tables, ancestry = workspace.project.tables, workspace.project.ancestry(name)
    partitioning = calendar.partitioning(tables[name].grain)
    if not state.published:
        yield "bad", "nothing is published"
    if held := sorted(state.holds):
        yield "bad", f"{_subject(held)} held, with old rows or none: {state.holds[held[-1]].reason}"
    for alert in health.firing:
        if alert.table in ancestry and alert.kind in ("indicator", "unreadable"):
            level: Level = "bad" if alert.kind == "indicator" else "caution"
            yield level, f"in {alert.table}, {alert.summary}"
    own = [step for step in steps if step.table == name and step.partition in partitioning]
    builds = [step for step in own if step.action == "build"]
    # A day that has only just begun is not missed by anyone.
    stale = [s for s in builds if s.fingerprint.inputs or s.partition in state.published]
    if keys := [step.partition for step in stale]:
        yield "caution", f"{_subject(keys)} out of date ({stale[-1].reason})"
    if rolled_back := [step.partition for step in own if step.action == "stay_rolled_back"]:
        yield "caution", f"{_subject(rolled_back)} rolled back"
    if gaps := sorted(key for key, part in state.partitions.items() if part.gaps and not part.hold):
        yield "caution", f"{_subject(gaps)} built on inputs that are held or missing"
    for verdict in (r.verdict for r in health.measured if r.table == name and r.verdict.failed):
        if verdict.blocking:
            yield "bad", verdict.message
        elif verdict.contract in _ABOUT_THE_NUMBERS and verdict.check not in _NOT_ABOUT_TODAY:
            yield "caution", verdict.message
    period = calendar.days((calendar.measured_at - _RECENT).date(), calendar.last_day)
    for other in ancestry:
        recent = calendar.partitioning(tables[other].grain).within(period)
        parts = (health.release.table(other).partition(key) for key in recent)
        warnings = [(p.key, v) for p in parts if not p.hold for v in p.verdicts if v.failed]
        where = "" if other == name else f", in {other}"
        for key, verdict in warnings[-1:]:
            yield "caution", f"on {key}{where}, {verdict.message}"


def _subject(keys: Sequence[PartitionKey]) -> str:
    """Return the start of a sentence about some partitions, such as "2026-03-05 is"."""
    if len(keys) == 1:
        return "it is" if keys[0] == WHOLE else f"{keys[0]} is"
    return f"{len(keys):,} partitions from {keys[0]} to {keys[-1]} are"
