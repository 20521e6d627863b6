"""The `status` and `query` commands."""

import csv
import json
import sys
from collections import Counter
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from lakehouse.cli.options import Env, First, Json, Last, ReleaseName, Select, flag
from lakehouse.cli.output import (
    Count,
    counted,
    plain,
    print_json,
    print_lines,
    print_problems,
    print_table,
)
from lakehouse.cli.session import open_log, open_session, settings_to_read
from lakehouse.errors import UsageError
from lakehouse.quoting import spreadsheet_text

if TYPE_CHECKING:
    from lakehouse.reporting.status import Status

_MAX_ROWS = 1_000


def status(
    select: Select = None,
    first: First = None,
    last: Last = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Show each table's state, and for each problem its cause and the command that fixes it."""
    from lakehouse.engine.commit.serving import catch_up
    from lakehouse.reporting.status import status

    with open_session(settings_to_read(env)) as (workspace, _):
        catch_up(workspace)
        found = status(workspace, workspace.scope(select, first, last))
    if as_json:
        print_json(found)
    else:
        _print_status(found)


def _print_status(found: "Status") -> None:
    from lakehouse.diagnosis.states import in_words
    from lakehouse.reporting.table_names import describe_renames
    from lakehouse.tables.durations import format_duration, format_seconds

    def local(moment: datetime | None) -> str:
        return f"{moment.astimezone(ZoneInfo(found.timezone)):%Y-%m-%d %H:%M}" if moment else ""

    release = f"Release {found.release}, published {local(found.published_at)}."
    if found.environment:
        since = f", which is {counted(found.behind, 'release')} behind" if found.behind else ""
        release = f"Environment {found.environment}, on release {(found.release or 1) - 1}{since}."
    print(release if found.release else "Nothing is published yet.", end=" ")
    print(f"Calendar {found.start} to {found.end}, {found.timezone}.\n")
    rows = []
    for t in found.tables:
        counts = t.rows, t.published, t.stale, len(t.held), len(t.incomplete), t.quarantined
        rows.append((t.table, in_words(t.state), *map(Count, counts), local(t.watermark)))
    counted_columns = ["rows", "published", "stale", "held", "incomplete", "quarantined"]
    print_table(["table", "state", *counted_columns, "watermark"], rows, end="\n")
    for name in found.unfinished_erasures:
        advice = "If it has stopped, run the same `lakehouse erase`."
        print(f"Erasure {name} has not finished. {advice}\n")
    print_problems(found.problems)
    print_lines([f"New deliveries may be waiting: {note}" for note in found.notes])
    for log in (log for log in found.logs if not log.problem):
        behind = f"{counted(log.messages or 0, 'message')} and {format_seconds(log.seconds or 0)}"
        held = "" if log.held_bytes is None else f" Its slot holds {log.held_bytes / 1e6:,.1f} MB."
        print(f"{log.source} is {behind} behind its log.{held}")
    for table in found.tables:
        if extra := [f"{name} (since {first})" for name, first in table.undeclared_columns.items()]:
            print_lines([f"{table.table} keeps undeclared columns: {', '.join(extra[:20])}"], "")
        if late := table.lateness:
            delays = (late.p50_seconds, late.p95_seconds, late.p99_seconds, late.max_seconds)
            p50, p95, p99, most = (format_duration(timedelta(seconds=delay)) for delay in delays)
            print(
                f"{table.table}: {late.late_rows:,} of {counted(late.rows, 'row')} came late "
                f"(p50 {p50}, p95 {p95}, p99 {p99}, at most {most})."
            )
        if table.closed_through:
            print(f"{table.table} is closed through {table.closed_through}.")
    for line in describe_renames(found.renames):
        print(line)


def query(
    sql: Annotated[str, typer.Argument(help="One DuckDB SELECT, or - to read it from input.")],
    release: ReleaseName = None,
    env: Env = None,
    as_csv: Annotated[bool, flag("--csv", "Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Run read-only SQL over the published tables and the meta tables."""
    from lakehouse.storage.serving.query import query

    if as_csv and as_json:
        raise UsageError("Choose one of --csv and --json.")
    chosen = open_log(env).chosen(release)
    with query(chosen, sys.stdin.read() if sql == "-" else sql) as answer:
        if as_json:
            for name, count in Counter(answer.columns).items():
                if count > 1:
                    problem = f"Two columns are named {name}. Rename one with AS."
                    raise UsageError(problem, column=name)
            print_json([dict(zip(answer.columns, row, strict=True)) for row in answer.rows])
        elif as_csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerows(map(_csv_cell, row) for row in chain([answer.columns], answer.rows))
        else:
            print_table(answer.columns, islice(answer.rows, _MAX_ROWS))
            if next(answer.rows, None) is not None:
                print(f"These are the first {_MAX_ROWS:,} rows. Use --csv or --json for all.")


def _csv_cell(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return json.dumps(cell) if isinstance(cell := plain(value), list | dict | bool) else cell
