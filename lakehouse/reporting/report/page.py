"""Gathering what the report shows, and filling its template."""

from collections import defaultdict
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from lakehouse.contracts.catalog import BYTES_READ, BYTES_STORED, CLAUSES, CPU, MONEY
from lakehouse.engine.audit.cost import monthly_costs
from lakehouse.engine.build import plan
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.lineage.columns.origin import Column
from lakehouse.lineage.columns.project import project_graph
from lakehouse.monitoring import indicators
from lakehouse.monitoring.monitor import evaluate
from lakehouse.reporting import quarantine
from lakehouse.reporting.contracts import documents, gravest
from lakehouse.reporting.report.charts import cost_figure, indicator_figure
from lakehouse.reporting.report.trust import days, trust
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.indicators import watermark
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.names import layer_of, short_name

_HISTORY_DAYS = 30
_CALENDAR_DAYS = 371


def render(workspace: Workspace) -> str:
    project, health = workspace.project, evaluate(workspace)
    release = workspace.published_release()
    calendar, steps = workspace.calendar(release), plan(workspace, workspace.scope()).steps
    names = sorted(
        project.contracted(project.tables),
        key=lambda n: ["gold", "silver", "bronze"].index(layer_of(n)),
    )
    graph, history = project_graph(workspace.tables), _history(release, workspace)
    rejects = quarantine.by_reason(quarantine.rejects(release, names))
    tables: list[dict[str, Any]] = []
    for document in documents(workspace, release, names):
        name, state = document.table, release.table(document.table)
        watching = [n for n in project.children(name) if project.tables[n].thresholds]
        series = {n: indicators.series(release, n) for n in watching}
        months = [] if layer_of(name) == "bronze" else monthly_costs(workspace, release, name)
        until = _through(workspace, release, name)
        clauses = {c: list(own) for c, own in groupby(document.checks, lambda check: check.clause)}
        tables.append(
            {
                "document": document,
                "trust": trust(workspace, health, steps, name),
                "rows": sum(version.rows for version in state.published.values()),
                "through": until
                and (until - timedelta(microseconds=1)).astimezone(calendar.zone).date(),
                "days": days(release, calendar, steps, name)[-_CALENDAR_DAYS:]
                if state.header.grain
                else [],
                "clauses": [
                    (c, _outcome([s.outcome for s in own]), own, history[name, c])
                    for c, own in clauses.items()
                ],
                "indicators": [
                    (short_name(n), project.tables[n].description, indicator_figure(windows))
                    for n, windows in series.items()
                    if windows
                ],
                "budgets": [budget for budget in health.budgets if budget.table == name],
                "rejects": [reason for reason in rejects if reason.table == name],
                "months": months,
                "cost_figure": cost_figure(months) if len(months) > 1 else None,
                "lineage": {
                    c.name: graph.reach(Column(name, c.name), downstream=False)
                    for c in document.columns
                },
            }
        )
    is_priced = any(MONEY.name in month.per_million for each in tables for month in each["months"])
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html.jinja").render(
        project=project.name or "This lake",
        release=release.manifest,
        now=calendar.now.astimezone(calendar.zone),
        zone=calendar.zone,
        tables=tables,
        alerts=health.firing,
        meanings=CLAUSES,
        history_days=[
            calendar.today - timedelta(days=back) for back in reversed(range(_HISTORY_DAYS))
        ],
        measures=[CPU, BYTES_READ, BYTES_STORED, *[MONEY] * is_priced],
        plotly=get_plotlyjs(),
    )


def _through(workspace: Workspace, release: Release, name: str) -> datetime | None:
    """A window has rows for days on which nothing happened, and a total has no time at all."""
    project = workspace.project
    own = watermark(release.table(name), project.zone)
    if project.sources_of(name)[0].name in (name, *project.parents(name)):
        return own
    inputs = (_through(workspace, release, parent) for parent in project.parents(name))
    return min(filter(None, [own, max(filter(None, inputs), default=None)]), default=None)


def _outcome(outcomes: list[str]) -> str:
    """A clause of which anything was measured goes by that."""
    return gravest([outcome for outcome in outcomes if outcome != "not measured"])


def _history(release: Release, workspace: Workspace) -> dict[tuple[str, str], dict[Any, str]]:
    """Each clause's worst verdict on each day."""
    sql = f"""
        SELECT table_name, contract, checked_at::DATE, CASE
            WHEN bool_or(NOT passed AND blocking) THEN 'failed'
            WHEN bool_or(NOT passed) THEN 'warning'
            WHEN bool_or(passed) THEN 'passed' ELSE 'not measured' END
        FROM meta.checks WHERE checked_at > '{workspace.clock() - timedelta(days=_HISTORY_DAYS)}'
        GROUP BY ALL
    """
    found: dict[tuple[str, str], dict[Any, str]] = defaultdict(dict)
    for table, clause, day, outcome in query_rows(release, sql):
        found[table, clause][day] = outcome
    return found
