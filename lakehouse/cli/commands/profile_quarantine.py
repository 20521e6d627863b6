"""`quarantine` and `profile`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

import typer

from lakehouse.cli.options import First, Json, Last, Select
from lakehouse.cli.output import Count, counted, plain, print_json, print_table
from lakehouse.cli.session import open_log, open_workspace, working
from lakehouse.errors import UsageError, suggest

_CELL = 28


def quarantine(
    select: Select = None,
    first: First = None,
    last: Last = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Only reasons with this in them.")
    ] = "",
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the rows as .csv, .xlsx or .parquet.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Group the rejected rows by reason, or export them."""
    from lakehouse.reporting import quarantine

    with working():
        workspace = open_workspace()
        scope = workspace.scope(select, first, last)
        rows = quarantine.rejects(workspace.published_release(), scope.tables, first, last, reason)
        if export:
            quarantine.export(rows, export)
    reasons = quarantine.by_reason(rows)
    if as_json:
        print_json({"rows": rows.height, "reasons": reasons, "exported": export})
        return
    if reasons:
        lines = [
            (
                r.table,
                r.reason,
                Count(r.rows),
                Count(r.deliveries),
                r.delivery and f"{r.delivery}:{r.line}",
            )
            for r in reasons
        ]
        print_table(["table", "reason", "rows", "deliveries", "first"], lines)
        print()
    print(f"{'Exported' if export else 'Quarantine holds'} {counted(rows.height, 'row')}.")


def profile(
    subject: Annotated[str, typer.Argument(metavar="FILE|TABLE", help="A delivery, or a table.")],
    draft: Annotated[
        bool, typer.Option("--draft", help="Print only the project that is drafted from a file.")
    ] = False,
    timezone: Annotated[str, typer.Option(help="The zone of a file's times.")] = "UTC",
    as_json: Json = False,
) -> None:
    """Show types, nulls, ranges and common values. From a file, also draft its declaration."""
    from lakehouse.reporting.draft_project import draft_project
    from lakehouse.reporting.profile import profile_file, profile_table

    path, declaration = Path(subject), None
    if timezone not in available_timezones():
        raise UsageError(f"{timezone} is no time zone. Use an IANA name, such as Europe/London.")
    if path.is_file():
        found = profile_file(path, ZoneInfo(timezone))
        declaration = draft_project(found, path, timezone, datetime.now(ZoneInfo(timezone)).date())
    else:
        release = open_log().latest()
        if subject not in release.manifest.tables or draft:
            hint = (
                "" if draft else f" or published table. {suggest(subject, release.manifest.tables)}"
            )
            raise UsageError(f"{subject} is no file{hint or '.'}")
        found = profile_table(release, subject)
    if as_json:
        print_json({**plain(found), "declaration": declaration})
        return
    if not draft:
        rows = [
            (
                *(
                    c.name,
                    c.type,
                    f"{c.null_share:.1%}",
                    Count(c.distinct),
                    _short(c.min),
                    _short(c.max),
                ),
                ", ".join(f"{_short(value)} ({count:,})" for value, count in c.common),
            )
            for c in found.columns
        ]
        print_table(["column", "type", "null", "distinct", "min", "max", "common"], rows)
        print(f"\n{'The first ' * found.is_partial}{counted(found.rows, 'row')}.", end="")
        if found.unclear_rows:
            print(f" {found.unclear_rows:,} of them have no clear cells.", end="")
        print(
            "".join(f" {c.misfits:,} do not fit {c.name!r}." for c in found.columns if c.misfits),
            end="\n\n",
        )
    if declaration:
        print(declaration, end="")


def _short(value: object) -> str:
    text = "" if value is None else str(plain(value))
    return text if len(text) <= _CELL else f"{text[: _CELL - 3]}..."
