"""`indicators`: list, show and backfill."""

import os
from datetime import date
from typing import Annotated

import typer

from lakehouse.cli.options import First, Json, Last, Which
from lakehouse.cli.output import print_json, print_table
from lakehouse.cli.results import report_result
from lakehouse.cli.session import open_workspace, working

Subject = Annotated[
    str | None, typer.Argument(help="An indicator, or a table for all of its. By default, all.")
]
_SHOWN = 48
_CHUNK_DAYS = 31

app = typer.Typer(help="Show the indicators, or work them out again.")


@app.callback(invoke_without_command=True)
def overview(context: typer.Context, as_json: Json = False) -> None:
    from lakehouse.monitoring.indicators import departures, latest_values

    if context.invoked_subcommand:
        return
    with working():
        workspace = open_workspace()
        names = [name for name, table in workspace.project.tables.items() if table.thresholds]
        release = workspace.published_release()
        latest, found = latest_values(release), departures(workspace, release)
    wrong = {each.indicator: str(each) for own in found.values() for each in own}
    rows = [
        (short, *workspace.project.parents(name), latest.get(short), wrong.get(short))
        for name in names
        if (short := name.partition(".")[2])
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
    release: Which = None,
    as_json: Json = False,
) -> None:
    """Show each window with its band, and the value that it had before."""
    from lakehouse.monitoring.indicators import chosen, series

    with working():
        workspace = open_workspace()
        shown = workspace.log.chosen(release)
        found = {
            n: series(shown, n, first or date.min, last or date.max)
            for n in chosen(workspace, subject)
        }
    if as_json:
        print_json({name.partition(".")[2]: windows for name, windows in found.items()})
        return
    for name, windows in found.items():
        rows = [
            (
                f"{w.window_start:%Y-%m-%d %H:%M}",
                *(
                    None if n is None else round(n, 3)
                    for n in (w.value, w.lower, w.upper, w.previous_value)
                ),
                "out of band" * (w.in_band is False),
            )
            for w in (windows if first or last else windows[-_SHOWN:])
        ]
        print_table([name, "value", "lower", "upper", "was", ""], rows)
        print()


@app.command()
def backfill(
    subject: Subject = None, first: First = None, last: Last = None, as_json: Json = False
) -> int:
    """Work out a range again, a month at a time and at low priority. Earlier values stay."""
    from lakehouse.engine.build import build, plan
    from lakehouse.monitoring.indicators import chosen
    from lakehouse.settings import read_settings

    os.nice(10)
    settings = read_settings()
    settings = settings.model_copy(update={"chunk_days": min(settings.chunk_days, _CHUNK_DAYS)})
    with working() as progress:
        workspace = open_workspace(settings)
        scope = workspace.scope(chosen(workspace, subject), first, last)
        plan(workspace, scope)  # refuses a changed calendar, which force would go through with
        result = build(workspace, scope, force=True, progress=progress)
    return report_result(workspace, result, as_json)
