"""The report's page: this gathers what it shows, and fills its template."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, timedelta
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
from lakehouse.monitoring.monitor import evaluate
from lakehouse.reporting import quarantine
from lakehouse.reporting.contracts import CheckStatus, documents
from lakehouse.reporting.report.charts import Figure, cost_figure, indicator_figure
from lakehouse.reporting.report.series import indicator_series
from lakehouse.reporting.report.timeline import timeline
from lakehouse.reporting.report.trust import trust
from lakehouse.reporting.table_names import describe_names, undeclared_tables
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.indicators import watermark
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.indicator import Indicator
from lakehouse.tables.names import layer_of, short_name

_HISTORY_DAYS = 30
_LAYERS = ["gold", "silver", "bronze"]
_OUTCOMES = ["not measured", "passed", "warning", "failed"]  # a clause shows the last that it has


def render(workspace: Workspace) -> str:
    """Return the report on the current release as self-contained HTML."""
    project, health = workspace.project, evaluate(workspace)
    release = workspace.published_release()
    calendar, steps = workspace.calendar(release), plan(workspace, workspace.scope()).steps
    names = sorted(project.contracted(project.tables), key=lambda n: _LAYERS.index(layer_of(n)))
    graph, history = project_graph(workspace.tables), _history(release, workspace)
    rejects = quarantine.by_reason(quarantine.rejects(release, names))
    tables: list[dict[str, Any]] = []
    for document in documents(workspace, release, names):
        name, state = document.table, release.table(document.table)
        months = [] if layer_of(name) == "bronze" else monthly_costs(workspace, release, name)
        until = _watermark(workspace, release, name)
        last_day = until and (until - timedelta(microseconds=1)).astimezone(calendar.zone).date()
        grain = project.tables[name].grain
        states = {s.partition: "stale" for s in steps if s.table == name and s.action == "build"}
        states |= dict.fromkeys(state.holds, "held")
        clauses = {c: list(own) for c, own in groupby(document.checks, lambda check: check.clause)}
        columns = [Column(name, column.name) for column in document.columns]
        tables.append(
            {
                "document": document,
                "trust": trust(workspace, health, steps, name),
                "rows": state.rows(release.store).row_count,
                "through": last_day,
                "timeline": grain and timeline(state, grain, calendar, states),
                "clauses": [(c, _worst(own), own, history[name, c]) for c, own in clauses.items()],
                "indicators": list(_indicators(workspace, release, name)),
                "budgets": [budget for budget in health.budgets if budget.table == name],
                "rejects": [reason for reason in rejects if reason.table == name],
                "months": months,
                "cost_figure": cost_figure(months) if len(months) > 1 else None,
                "lineage": {c.name: graph.reach(c, downstream=False) for c in columns},
            }
        )
    tables.sort(key=lambda table: ["bad", "caution", "good"].index(table["trust"].level))
    has_charts = any(table["indicators"] or table["cost_figure"] for table in tables)
    is_priced = any(MONEY.name in month.per_million for each in tables for month in each["months"])
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html.jinja").render(
        project=project.name or "This lake",
        release=release.manifest,
        now=calendar.now.astimezone(calendar.zone),
        zone=calendar.zone,
        tables=tables,
        name_changes=describe_names(undeclared_tables(workspace, release), release.renaming),
        alerts=health.firing,
        meanings=CLAUSES,
        history_days=[calendar.today - timedelta(days=n) for n in reversed(range(_HISTORY_DAYS))],
        measures=[CPU, BYTES_READ, BYTES_STORED, *[MONEY] * is_priced],
        plotly=get_plotlyjs() if has_charts else "",
    )


def _indicators(
    workspace: Workspace, release: Release, name: str
) -> Iterator[tuple[str, str, Figure | None]]:
    """Yield the name, description and chart of each indicator that watches a table."""
    for child in map(workspace.project.tables.get, workspace.project.children(name)):
        if isinstance(child, Indicator):
            series = indicator_series(workspace, release, child)
            figure = indicator_figure(series) if series else None
            yield short_name(child.name), child.description, figure


def _watermark(workspace: Workspace, release: Release, name: str) -> datetime | None:
    """Return the time that a table's data runs through, capped by that of its inputs.

    Its own rows can mislead: a window has rows for days with no events, and a total has no time.
    """
    project = workspace.project
    own = watermark(release.table(name), project.zone)
    is_long = project.tables[name].grain not in ("hour", "day", None)  # its end may be far off
    if not is_long and project.sources_of(name)[0].name in (name, *project.parents(name)):
        return own
    inputs = (_watermark(workspace, release, parent) for parent in project.parents(name))
    return min(filter(None, [own, max(filter(None, inputs), default=None)]), default=None)


def _worst(checks: list[CheckStatus]) -> str:
    return max((check.outcome for check in checks), key=_OUTCOMES.index)


def _history(release: Release, workspace: Workspace) -> dict[tuple[str, str], dict[date, str]]:
    """Return the worst outcome on each recent day, by table and clause."""
    sql = f"""
        SELECT table_name, contract, checked_at::DATE, CASE
            WHEN bool_or(NOT passed AND blocking) THEN 'failed'
            WHEN bool_or(NOT passed) THEN 'warning'
            WHEN bool_or(passed) THEN 'passed' ELSE 'not measured' END
        FROM meta.checks WHERE checked_at > '{workspace.clock() - timedelta(days=_HISTORY_DAYS)}'
        GROUP BY ALL
    """
    found: dict[tuple[str, str], dict[date, str]] = defaultdict(dict)
    for table, clause, day, outcome in query_rows(release, sql):
        found[table, clause][day] = outcome
    return found
