"""The `quarantine` and `profile` commands."""

from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from lakehouse.cli.options import First, Json, Last, Select, Zone, flag, option
from lakehouse.cli.output import Count, counted, plain, print_json, print_table
from lakehouse.cli.session import open_log, open_session
from lakehouse.errors import NotFoundError, UsageError

_MAX_WIDTH = 28


def quarantine(
    select: Select = None,
    first: First = None,
    last: Last = None,
    reason: Annotated[str, option("TEXT", "Only reasons with this in them.")] = "",
    export: Annotated[Path | None, option("FILE", "Write .csv, .xlsx or .parquet.")] = None,
    as_json: Json = False,
) -> None:
    """Group the rejected rows by reason, or export them."""
    from lakehouse.reporting import quarantine

    with open_session() as (workspace, _):
        scope = workspace.scope(select, first, last)
        release = workspace.published_release()
        rows = quarantine.rejects(release, scope.tables, first, last, reason)
        if export:
            quarantine.export(rows, export)
    reasons = quarantine.by_reason(release, rows)
    if as_json:
        print_json({"rows": rows.height, "reasons": reasons, "exported": export})
        return
    if reasons:
        lines = []
        for r in reasons:
            example = r.delivery and f"{r.delivery}:{r.line}"
            lines.append((r.table, r.reason, Count(r.rows), Count(r.deliveries), example))
        print_table(["table", "reason", "rows", "deliveries", "first"], lines, end="\n")
    print(f"{'Exported' if export else 'Quarantine holds'} {counted(rows.height, 'row')}.")


def profile(
    subject: Annotated[str, typer.Argument(metavar="FILE|TABLE", help="A delivery, or a table.")],
    draft: Annotated[bool, flag("--draft", "Print only the project drafted from a file.")] = False,
    timezone: Zone = "UTC",
    as_json: Json = False,
) -> None:
    """Show types, nulls, ranges and common values. From a file, also draft its declaration."""
    from lakehouse.reporting.drafts.python import draft_project
    from lakehouse.reporting.file_profile import profile_file
    from lakehouse.reporting.profile import profile_table

    path = Path(subject)
    declaration = None
    if path.is_file():
        found = profile_file(path, ZoneInfo(timezone))
        declaration = draft_project(found, path, timezone, datetime.now(ZoneInfo(timezone)).date())
    else:
        release = open_log().latest()
        if draft:
            raise UsageError(f"There is no file {subject}.", value=subject)
        if subject not in release.manifest.tables:
            raise NotFoundError("file or published table", subject, release.manifest.tables)
        found = profile_table(release, subject)
    if as_json:
        print_json({**plain(found), "declaration": declaration})
        return
    if not draft:
        rows = []
        for c in found.columns:
            figures = f"{c.null_share:.1%}", Count(c.distinct), _short(c.min), _short(c.max)
            common = ", ".join(f"{_short(value)} ({count:,})" for value, count in c.common)
            rows.append((c.name, c.type, *figures, common))
        print_table(["column", "type", "null", "distinct", "min", "max", "common"], rows, end="\n")
        size = counted(found.rows, "row")
        remarks = [f"The first {size}." if found.is_partial else f"{size}."]
        if found.unclear_rows:
            remarks.append(f"{found.unclear_rows:,} of them have no clear cells.")
        remarks += [f"{c.misfits:,} do not fit {c.name!r}." for c in found.columns if c.misfits]
        print(*remarks)
        parts = (f"{name}={value!r}" for name, value in plain(found.dialect or {}).items() if value)
        print(f"Dialect: {', '.join(parts)}\n" if found.dialect else "")
    if declaration:
        print(declaration, end="")


def _short(value: object) -> str:
    text = "" if value is None else str(plain(value))
    return text if len(text) <= _MAX_WIDTH else f"{text[: _MAX_WIDTH - 3]}..."
