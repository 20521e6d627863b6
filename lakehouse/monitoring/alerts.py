"""The rules for which alerts fire. Of tables that share a cause, only the first gets one."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from lakehouse.diagnosis import Diagnosis
from lakehouse.diagnosis.reach import consumers_of
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.monitoring.indicators import departures
from lakehouse.monitoring.objectives import Budget, overdue
from lakehouse.monitoring.state import Alert
from lakehouse.storage.metadata.release import Release

_Cause = tuple[str, str, str, str]  # its kind, its table, what is wrong, and what to run

_MOST_HELD = 2**30  # bytes, which is as much log as PostgreSQL keeps by default
_BURNING = {
    "freshness": ("it is not fresh", "lakehouse doctor"),
    "latency": ("rows reach it late", "lakehouse eta"),
    "builds": ("its builds are failing", "lakehouse doctor"),
}


def alerts(
    workspace: Workspace, diagnosis: Diagnosis, budgets: Sequence[Budget], now: datetime
) -> dict[str, Alert]:
    """Return the alerts that should be firing now, by key."""
    project, release = workspace.project, diagnosis.release
    found: dict[str, Alert] = {}
    causes = [*_problems(diagnosis), *_logs(diagnosis), *_indicators(workspace, release)]
    causes += _objectives(workspace, release, budgets)
    for kind, name, summary, command in causes:
        affected = project.contracted(project.select([f"{name}+"]))
        consumers = consumers_of(project, affected)
        downstream = tuple(each for each in affected if each != name)
        owner = project.tables[name].contract.owner
        alert = Alert(kind, name, summary, command, owner, consumers, downstream, now)
        found.setdefault(alert.key, alert)
    return found


def _problems(diagnosis: Diagnosis) -> Iterator[_Cause]:
    """Yield a cause for each problem that needs a person. Staleness is left to the objectives."""
    for problem in diagnosis.problems:
        if problem.state == "incomplete" and problem.deliveries:
            yield "unreadable", problem.table, problem.cause, problem.command
        elif problem.state in ("damaged", "held", "rolled_back"):
            summary = problem.summary
            if problem.where:  # the alert's title names the table
                summary = summary.removeprefix(f"{problem.table} ")
            yield problem.state, problem.table, summary, problem.command


def _logs(diagnosis: Diagnosis) -> Iterator[_Cause]:
    """Yield a cause for each log that may be lost to retention, or may fill its server's disk."""
    for log in diagnosis.logs:
        if log.problem:
            yield "log", log.source, log.problem, "lakehouse doctor"
        elif (held := log.held_bytes or 0) > _MOST_HELD:
            problem = f"its replication slot holds back {held / 1e6:,.0f} MB of the database's log"
            yield "log", log.source, problem, f"lakehouse build --select {log.source}+"


def _indicators(workspace: Workspace, release: Release) -> Iterator[_Cause]:
    for table, own in departures(workspace, release).items():
        command = f"lakehouse indicators show {own[0].indicator} --from {own[0].day}"
        yield "indicator", table, "; ".join(map(str, own)), command


def _objectives(
    workspace: Workspace, release: Release, budgets: Sequence[Budget]
) -> Iterator[_Cause]:
    """Yield a cause for each objective at risk, unless a table upstream has the same one."""
    calendar = workspace.calendar(release)

    def is_wrong(budget: Budget) -> bool:
        if budget.objective == "ready_by":  # one event a day gives no useful burn rate
            return overdue(workspace.tables[budget.table], release, calendar) is not None
        return budget.is_burning

    wrong = {(budget.objective, budget.table): budget for budget in budgets if is_wrong(budget)}
    for (objective, name), budget in wrong.items():
        if any((objective, other) in wrong for other in workspace.project.ancestry(name)[1:]):
            continue
        if objective == "ready_by":
            table, command = workspace.tables[name], f"lakehouse plan --select +{name}"
            day, due = overdue(table, release, calendar), table.contract.ready_by
            problem = f"{day} was not ready by {due} the next morning"
        else:
            problem, command = _BURNING[objective]
            problem += f", against an objective of {budget.target * 100:g}%"
        left = f"{max(0, budget.left or 0):.0%} of its error budget is left"
        yield objective, name, f"{problem}. {left}", command
