"""The `diff` command."""

from typing import TYPE_CHECKING, Annotated, cast

from lakehouse.cli.options import Env, Json, Named, Select, flag
from lakehouse.cli.output import counted, plain, print_json, print_lines, print_table, span
from lakehouse.cli.session import open_log, open_workspace, working
from lakehouse.errors import UsageError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.reporting.diff import TableDiff
    from lakehouse.reporting.environment_diff import EnvironmentDiff
    from lakehouse.storage.metadata.environment_log import EnvironmentLog
    from lakehouse.storage.metadata.release import Release


def diff(
    old: Named = None,
    new: Named = None,
    select: Select = None,
    env: Env = None,
    markdown: Annotated[bool, flag("--markdown", "Print a comment for a pull request.")] = False,
    as_json: Json = False,
) -> None:
    """Compare an environment with production, or two releases: by default the last two."""
    from lakehouse.reporting.diff import diff
    from lakehouse.reporting.environment_diff import diff_environment
    from lakehouse.reporting.markdown import as_markdown

    if markdown and as_json:
        raise UsageError("Choose one of --markdown and --json.")
    if env is not None and old is not None:
        raise UsageError("--env is compared with production, so it takes no release.")
    with working():
        names = open_workspace().project.select(select) if select else None
        found = None
        if env is not None:
            found = diff_environment(cast("EnvironmentLog", open_log(env)), names)
            tables = found.tables
        else:
            one, other = _sides(old, new)
            tables = list(diff(one, other, names or one.manifest.tables | other.manifest.tables))
    if as_json:
        print_json(found or {"tables": tables})
    elif markdown:
        print(as_markdown(tables, found))
    else:
        for table in tables:
            _print_diff(table)
        if not tables:
            print("No table differs.")
        if found:
            _print_verdicts(found)


def _sides(old: str | None, new: str | None) -> tuple["Release", "Release"]:
    """Return the two releases to compare.

    With no name, they are the last two. One release is compared with the current one, and the
    current one with a candidate.
    """
    from lakehouse.storage.metadata.log import require_published

    log = open_log()
    current = require_published(log.latest())
    if old is None:
        previous = log.readable(current.number - 1) if current.number > 1 else log.empty()
        return previous, current
    if new is not None:
        return log.named(old), log.named(new)
    return (current, log.named(old)) if old in log.environments() else (log.named(old), current)


def _print_verdicts(found: "EnvironmentDiff") -> None:
    from lakehouse.engine.audit.problems import describe_problems

    print_lines([f"The view {name} differs." for name in found.views])
    print(f"{counted(found.passed, 'check')} passed, and {len(found.failed):,} did not.")
    print_lines(describe_problems(found.held, found.failed))
    if found.behind:
        since = counted(found.behind, "release")
        print(f"This is beside release {found.release}. Production has had {since} since.")


def _print_diff(table: "TableDiff") -> None:
    partitions = table.partitions
    print(f"{table.table}: {counted(len(partitions), 'partition')} ({span(partitions)})")
    print(
        f"{table.rows.old:,} -> {table.rows.new:,} rows there: {table.added:,} added, "
        f"{table.removed:,} removed, {table.changed:,} changed"
    )
    if table.table.startswith("bronze."):
        print()
        return
    if table.unchanged_columns:
        print(printable(f"Unchanged columns: {', '.join(table.unchanged_columns)}"))
    rows = [(name, "type", change.old, change.new) for name, change in table.schema.items()]
    for name, changes in table.columns.items():
        rows += [(name, measure, change.old, change.new) for measure, change in changes.items()]
    print_table(["column", "measure", "old", "new"], rows)
    for mark, side in (("-", "old"), ("+", "new")):
        for row in table.samples[side]:
            print(mark, printable(", ".join(str(plain(value)) for value in row.values())))
    print()
