"""The report's page: this gathers what it shows, and fills its template."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import groupby
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from lakehouse.contracts.catalog import CLAUSES
from lakehouse.diagnosis import STATES, Diagnosis, State
from lakehouse.diagnosis.states import in_words
from lakehouse.engine.audit.cost import monthly_costs
from lakehouse.engine.compile.lineage.origin import Column
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import StorageError
from lakehouse.lineage.columns.project import project_graph
from lakehouse.monitoring.monitor import Health, evaluate
from lakehouse.reporting import quarantine
from lakehouse.reporting.contracts import CheckStatus, documents
from lakehouse.reporting.costs import cost_measures
from lakehouse.reporting.report.charts import Figure, cost_figure, indicator_figure
from lakehouse.reporting.report.concerns import LEVELS, Concern, concerns
from lakehouse.reporting.report.series import Series, all_series
from lakehouse.reporting.report.timeline import timeline
from lakehouse.reporting.report.trust import Trust, trust
from lakehouse.reporting.table_names import describe_renames
from lakehouse.storage.metadata.log import require_published
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.indicators import watermark
from lakehouse.storage.serving.query import query_rows
from lakehouse.tables.indicator import Indicator
from lakehouse.tables.names import INDICATORS, layer_of

_HISTORY_DAYS = 30
_LAYERS = ["gold", "silver", "bronze", INDICATORS]
_OUTCOMES = ["not measured", "passed", "warning", "failed"]  # a clause shows the last that it has


def render(workspace: Workspace) -> str:
    """Return the report on the current release as self-contained HTML."""
    health = evaluate(workspace)
    diagnosis, release = health.diagnosis, require_published(health.release)
    calendar, found = diagnosis.calendar, concerns(health)
    tables = list(_tables(workspace, health))
    tables += [{"name": p.table} for p in diagnosis.problems if p.state == "orphaned"]
    for table in tables:
        table["trust"] = trust(diagnosis, found, table["name"])
    tables.sort(key=lambda table: _rank(table["name"], table["trust"], found))
    months = [month for table in tables for month in table.get("months", ())]
    has_charts = any(table.get("indicators") or table.get("cost_figure") for table in tables)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters["in_words"] = in_words
    return templates.get_template("page.html.jinja").render(
        project=workspace.project.name or "This lake",
        release=release.manifest,
        now=calendar.now.astimezone(calendar.zone),
        zone=calendar.zone,
        concerns=found,
        obstacles=diagnosis.obstacles,
        tables=tables,
        names={table["name"] for table in tables},
        renames=describe_renames(release.renaming),
        meanings=CLAUSES,
        history_days=[calendar.today - timedelta(days=n) for n in reversed(range(_HISTORY_DAYS))],
        measures=cost_measures(months),
        plotly=get_plotlyjs() if has_charts else "",
    )


def _rank(name: str, rating: Trust, found: Sequence[Concern]) -> tuple[object, ...]:
    """Return a table's place in the list: worst first, and a cause before its effects."""
    is_effect = all(concern.table != name for concern in found if concern.doubts_rows)
    layer = _LAYERS.index(layer_of(name)) if layer_of(name) in _LAYERS else 0
    return LEVELS.index(rating.level), STATES.index(rating.state), is_effect, layer, name


def _tables(workspace: Workspace, health: Health) -> Iterator[dict[str, Any]]:
    """Yield what the page shows of each declared table."""
    project, diagnosis, release = workspace.project, health.diagnosis, health.release
    names = project.contracted(project.tables)
    graph, history = project_graph(workspace.tables), _history(release, workspace)
    rejects = []
    series = None
    with suppress(StorageError):  # the diagnosis names what is damaged
        series = all_series(diagnosis)
    with suppress(StorageError):
        rejects = quarantine.by_reason(release, quarantine.rejects(release, names))
    for document in documents(workspace, release, names):
        name, grain = document.table, project.tables[document.table].grain
        months = [] if layer_of(name) == "bronze" else monthly_costs(workspace, release, name)
        until = _watermark(workspace, release, name)
        clauses = {c: list(own) for c, own in groupby(document.checks, lambda check: check.clause)}
        columns = [Column(name, column.name) for column in document.columns]
        yield {
            "name": name,
            "document": document,
            "rows": release.table(name).rows(release.store).row_count,
            "through": until and (until - timedelta.resolution).astimezone(project.zone).date(),
            "timeline": grain and timeline(diagnosis, name, grain),
            "clauses": [(c, _worst(own), own, history[name, c]) for c, own in clauses.items()],
            "indicators": list(_indicators(diagnosis, series, name)),
            "budgets": [budget for budget in health.budgets if budget.table == name],
            "rejects": [reason for reason in rejects if reason.table == name],
            "months": months,
            "cost_figure": cost_figure(months) if len(months) > 1 else None,
            "lineage": {c.name: graph.reach(c, downstream=False) for c in columns},
        }


def _indicators(
    diagnosis: Diagnosis, series: Mapping[str, Series] | None, name: str
) -> Iterator[tuple[Indicator, State, Figure | str]]:
    """Yield each indicator that watches a table, with its state, and its chart or why not."""
    for child in map(diagnosis.project.tables.get, diagnosis.project.children(name)):
        if isinstance(child, Indicator):
            state = diagnosis.state(child.name)
            if series is None:
                yield child, state, "No indicator can be read until the lake is repaired."
            elif child.name in series and series[child.name].windows:
                yield child, state, indicator_figure(series[child.name])
            else:
                yield child, state, "It has no value yet."


def _watermark(workspace: Workspace, release: Release, name: str) -> datetime | None:
    """Return the time that a table's data runs through, capped by that of its inputs.

    Its own rows can mislead: a window has rows for days with no events, and a total has no time.
    """
    project = workspace.project
    own = watermark(release.table(name), project.zone)
    is_long = project.tables[name].grain not in ("hour", "day", None)  # its end may be far off
    if not is_long and (name in project.sources or project.tables[name].source):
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
