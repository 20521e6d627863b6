"""The report's first screen: each problem, alert and failed check once, with its effects."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from lakehouse.diagnosis import Diagnosis, Problem, State
from lakehouse.diagnosis.reach import consumers_of
from lakehouse.diagnosis.states import in_words
from lakehouse.monitoring.monitor import Health
from lakehouse.storage.records import CheckResult
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.verdict import Verdict

Level = Literal["bad", "caution", "good"]
LEVELS: tuple[Level, ...] = ("bad", "caution", "good")
LEVEL_OF: dict[State, Level] = {
    "damaged": "bad",
    "held": "bad",
    "rolled_back": "caution",
    "incomplete": "caution",
    "stale": "caution",
    "orphaned": "bad",
    "good": "good",
}

_ORIGIN = ("delivery", "line")
_RECENT = timedelta(days=3)
_ABOUT_THE_NUMBERS = ("freshness", "completeness", "schema", "reproducibility")
# Old gaps show in the calendar. They say nothing of today's numbers.
_NOT_ABOUT_TODAY = ("gaps", "publication_age")
_ALERTS_ON_OBJECTIVES = ("freshness", "latency", "builds", "ready_by")


@dataclass(frozen=True)
class Concern:
    """One thing that is wrong, as the page shows it."""

    level: Level
    label: str  # a state, "alert", "failed" or "warning"
    table: str
    where: str
    cause: str
    advice: str
    command: str
    owner: str | None
    consumers: Sequence[str]
    affected: Mapping[str, str] = field(default_factory=dict)  # where, by table
    problem: Problem | None = None
    doubts_rows: bool = True  # a slow build does not

    @property
    def sample_columns(self) -> dict[str, bool]:
        """The sample rejects' columns, and whether a reason names each. Those come early."""
        samples = self.problem.samples if self.problem else ()
        reasons = (part for row in samples for part in str(row.get("reason", "")).split("; "))
        # A rule names the table's column, which may be unit_price for the file's UnitPrice.
        blamed = {_plain(reason.partition(":")[0]) for reason in reasons}
        columns = {name: _plain(name) in blamed for row in samples for name in row}
        return dict(sorted(columns.items(), key=lambda c: (c[0] not in _ORIGIN, not c[1])))


def concerns(health: Health) -> list[Concern]:
    """Return the diagnosis's problems in its order, then the other alerts and failed checks."""
    others = sorted([*_checks(health), *_alerts(health)], key=lambda c: LEVELS.index(c.level))
    return [*map(_problem, health.diagnosis.problems), *others]


def where(keys: Iterable[PartitionKey]) -> str:
    """Return some partitions in a few words, or nothing for a whole table."""
    dated = sorted(key for key in keys if key.day)
    if len(dated) > 2:
        return f"{dated[0]} and {len(dated) - 1:,} more"
    return " and ".join(map(str, dated))


def _plain(column: str) -> str:
    return "".join(filter(str.isalnum, column.lower()))


def _problem(problem: Problem) -> Concern:
    return Concern(
        LEVEL_OF[problem.state],
        in_words(problem.state),
        problem.table,
        where(problem.partitions),
        problem.cause,
        problem.advice,
        problem.command,
        problem.owner,
        problem.consumers,
        {name: where(keys) for name, keys in problem.affected.items()},
        problem,
    )


def _alerts(health: Health) -> Iterator[Concern]:
    """Yield the alerts on indicators and objectives. Any other repeats a problem."""
    for alert in health.firing:
        if (is_indicator := alert.kind == "indicator") or alert.kind in _ALERTS_ON_OBJECTIVES:
            yield Concern(
                "bad" if is_indicator else "caution",
                "alert",
                alert.table,
                "",
                alert.summary,
                "To see more, run:",
                alert.command,
                alert.owner,
                alert.consumers,
                dict.fromkeys(alert.downstream, ""),
                doubts_rows=is_indicator,
            )


def _checks(health: Health) -> Iterator[Concern]:
    """Yield each check that fails on a table, unless it fails as badly further upstream."""
    project = health.diagnosis.project
    results = (*_recent(health.diagnosis), *filter(_matters, health.measured))
    failed = {(r.table, _kind(r.verdict), r.verdict.blocking): r for r in results}
    for (name, check, is_error), result in failed.items():
        above = project.ancestry(name)[1:]
        if any((n, check, True) in failed or (n, check, is_error) in failed for n in above):
            continue
        reached = project.contracted(project.select([f"{name}+"]))
        days = ("--from", str(day), "--to", str(day)) if (day := result.partition.day) else ()
        if check == "freshness":
            advice, command = "To find where its data stops, run:", "lakehouse doctor"
        else:
            advice = "To check it again, run:"
            command = shlex.join(["lakehouse", "check", "--select", name, *days])
        yield Concern(
            "bad" if is_error else "caution",
            result.verdict.outcome,
            name,
            where([result.partition]),
            result.verdict.message,
            advice,
            command,
            project.tables[name].contract.owner,
            consumers_of(project, reached),
            {each: "" for each in reached if each != name},
        )


def _kind(verdict: Verdict) -> str:
    """Return a verdict's check. Those on freshness count as one, since they fail together."""
    return verdict.contract if verdict.contract == "freshness" else verdict.check


def _matters(result: CheckResult) -> bool:
    verdict = result.verdict
    is_about_today = (
        verdict.contract in _ABOUT_THE_NUMBERS and verdict.check not in _NOT_ABOUT_TODAY
    )
    return verdict.failed and (verdict.blocking or is_about_today)


def _recent(diagnosis: Diagnosis) -> Iterator[CheckResult]:
    """Yield the warnings on the last few days' partitions, oldest first."""
    calendar, project = diagnosis.calendar, diagnosis.project
    period = calendar.days((calendar.measured_at - _RECENT).date(), calendar.last_day)
    for name in project.contracted(project.tables):
        keys = calendar.partitioning(project.tables[name].grain).within(period)
        for part in map(diagnosis.release.table(name).partition, keys):
            if diagnosis.partition_state(name, part.key) != "held":
                failed = (verdict for verdict in part.verdicts if verdict.failed)
                yield from (CheckResult(name, part.key, v) for v in failed if not v.blocking)
