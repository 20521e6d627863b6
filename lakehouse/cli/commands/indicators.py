"""The `indicators` command, with its subcommands `show` and `backfill`."""

import os
from datetime import date
from typing import Annotated

import typer

from lakehouse.cli.options import First, Json, Last, ReleaseName
from lakehouse.cli.output import print_json, print_table
from lakehouse.cli.results import report_result
from lakehouse.cli.session import current_settings, open_session
from lakehouse.tables.names import short_name

Subject = Annotated[str | None, typer.Argument(help="An indicator or its table. By default, all.")]
_MAX_WINDOWS = 48
_CHUNK_DAYS = 31

app = typer.Typer(help="Show the indicators, or recompute them.")


@app.callback(invoke_without_command=True)
def overview(context: typer.Context, as_json: Json = False) -> None:
    """List each indicator with its latest value, when no subcommand is given."""
    from lakehouse.monitoring.indicators import departures, latest_values

    if context.invoked_subcommand:
        return
    with open_session() as (workspace, _):
        release = workspace.published_release()
        latest, found = latest_values(release), departures(workspace, release)
    names = {short_name(n): n for n, table in workspace.project.tables.items() if table.thresholds}
    wrong = {each.indicator: str(each) for own in found.values() for each in own}
    rows = [
        (short, *workspace.project.parents(name), latest.get(short), wrong.get(short))
        for short, name in names.items()
    ]
    columns = ["indicator", "table", "latest", "lately"]
    if as_json:
        print_json({"indicators": [dict(zip(columns, row, strict=True)) for row in rows]})
    else:
        print_table(columns, rows)


@app.command()
def show(
    subject: Subject = None,
    first: First = None,
    last: Last = None,
    release: ReleaseName = None,
    as_json: Json = False,
) -> None:
    """Show each window with its thresholds, and the value that it had before."""
    from lakehouse.monitoring.indicators import chosen, series

    with open_session() as (workspace, _):
        shown = workspace.log.chosen(release)
        days = first or date.min, last or date.max
        found = {name: series(shown, name, *days) for name in chosen(workspace, subject)}
    if as_json:
        print_json({short_name(name): windows for name, windows in found.items()})
        return
    for name, windows in found.items():
        rows = []
        for window in windows if first or last else windows[-_MAX_WINDOWS:]:
            figures = window.value, window.lower, window.upper, window.previous_value
            rounded = (None if figure is None else round(figure, 3) for figure in figures)
            remark = "out of band" if window.in_band is False else ""
            rows.append((f"{window.window_start:%Y-%m-%d %H:%M}", *rounded, remark))
        print_table([name, "value", "lower", "upper", "was", ""], rows, end="\n")


@app.command()
def backfill(
    subject: Subject = None, first: First = None, last: Last = None, as_json: Json = False
) -> int:
    """Recompute a range, a month at a time and at low priority. Earlier values stay."""
    from lakehouse.engine.build import build, plan
    from lakehouse.monitoring.indicators import chosen

    os.nice(10)
    settings = current_settings()
    days = min(settings.chunk_days or _CHUNK_DAYS, _CHUNK_DAYS)
    settings = settings.model_copy(update={"chunk_days": days})
    with open_session(settings) as (workspace, progress):
        scope = workspace.scope(chosen(workspace, subject), first, last)
        plan(workspace, scope)  # refuses a changed calendar, which force=True would accept
        result = build(workspace, scope, force=True, progress=progress)
    return report_result(workspace, result, as_json)
