"""The `check`, `contract` and `cost` commands."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Env, First, Json, Last, Select, flag, option
from lakehouse.cli.output import (
    Count,
    print_answer,
    print_json,
    print_lines,
    print_problems,
    print_table,
    span,
    write_file,
)
from lakehouse.cli.session import open_session, settings_to_read
from lakehouse.errors import UsageError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.operations.check import CheckReport
    from lakehouse.reporting.contracts import ContractDocument
    from lakehouse.reporting.costs import TableCost
    from lakehouse.tables.project import Project

Tables = Annotated[
    list[str] | None, typer.Argument(metavar="[TABLE]...", help="As --select. By default, all.")
]
_OUTCOMES = ("passed", "warning", "failed", "not measured")


def check(
    select: Select = None,
    first: First = None,
    last: Last = None,
    strict: Annotated[bool, flag("--strict", "Fail on warnings too.")] = False,
    quick: Annotated[bool, flag("--quick", "Only whole-table checks, such as freshness.")] = False,
    deep: Annotated[bool, flag("--deep", "Check each file's hash too.")] = False,
    against: Annotated[
        Path | None, option("DIR", "Read no data: compare with the contracts exported here.")
    ] = None,
    junit: Annotated[Path | None, option("FILE", "Write JUnit XML.")] = None,
    env: Env = None,
    as_json: Json = False,
) -> int:
    """Check what is published against its contracts. Nothing is built."""
    from lakehouse.engine.commit.serving import catch_up
    from lakehouse.operations.check import CheckReport, check
    from lakehouse.reporting.junit import as_junit

    if against and (first or last or deep or quick or env):
        raise UsageError("--against reads no data, so it takes no range, --env, --quick or --deep.")
    with open_session(settings_to_read(env)) as (workspace, progress):
        scope = workspace.scope(select, first, last)
        if against:
            from lakehouse.reporting.odcs import check_against

            report = CheckReport(0, tuple(check_against(workspace, against, scope.tables)), {}, {})
        else:
            catch_up(workspace)
            report = check(workspace, scope, progress, rows=not quick, deep=deep)
    if junit:
        write_file(junit, as_junit(report.results, report.held, strict=strict))
    passed = report.passed(strict=strict)
    if as_json:
        print_json({"passed": passed, **_check_summary(report)})
    else:
        _print_check(report)
        subject = "The project" if against else env or f"Release {report.release}"
        print(f"{subject} {'keeps' if passed else 'breaks'} its contracts.")
    return 0 if passed else 1


def _check_summary(report: "CheckReport") -> dict[str, object]:
    return {
        "release": report.release or None,
        "checks": len(report.results),
        "failed": [result for result in report.results if result.verdict.blocks],
        "warnings": [result for result in report.results if result.verdict.outcome == "warning"],
        "not_measured": sum(result.verdict.passed is None for result in report.results),
        "held": report.held,
        "unbuilt": report.unbuilt,
        "states": report.states,
        "problems": report.causes,
    }


def _print_check(report: "CheckReport") -> None:
    from lakehouse.contracts.catalog import CLAUSES
    from lakehouse.engine.audit.problems import unexplained

    counts = Counter((r.table, r.verdict.contract, r.verdict.outcome) for r in report.results)
    rows = []
    for table in dict.fromkeys(result.table for result in report.results):
        for clause in CLAUSES:
            by_outcome = [counts[table, clause, outcome] for outcome in _OUTCOMES]
            if any(by_outcome):
                rows.append((table, clause, *(Count(n) if n else None for n in by_outcome)))
    print_table(["table", "clause", *_OUTCOMES], rows, end="\n")
    print_problems(report.causes)
    print_lines(unexplained(report.held, report.failed))
    for name, keys in report.unbuilt.items():
        print(f"Not built, so not checked: {name} {span(keys)}")


def contract(
    tables: Tables = None,
    select: Select = None,
    odcs: Annotated[bool, flag("--odcs", "Print Open Data Contract Standard YAML.")] = False,
    export: Annotated[Path | None, option("DIR", "Write that YAML, a file for each table.")] = None,
    as_json: Json = False,
) -> None:
    """Print a table's contract with its evidence, or export it."""
    import yaml

    from lakehouse.reporting.contracts import documents
    from lakehouse.reporting.odcs import SUFFIX, as_yaml

    with open_session() as (workspace, _):
        names = _contracted(workspace.project, tables, select)
        texts = {name: as_yaml(workspace.tables[name]) for name in names if odcs or export}
        found = [] if texts else documents(workspace, workspace.current_release(), names)
    if export:
        paths = [write_file(export / f"{name}{SUFFIX}", texts[name].encode()) for name in names]
        print_answer(as_json, {"exported": paths}, "\n".join(map(str, paths)))
    elif as_json:
        print_json({"contracts": found or [yaml.safe_load(text) for text in texts.values()]})
    elif odcs:
        print(*texts.values(), sep="---\n", end="")
    else:
        for document in found:
            _print_contract(document)


def _contracted(project: "Project", tables: Tables, select: Select) -> tuple[str, ...]:
    """Return the tables that have a contract, of those named as arguments or by `--select`."""
    return project.contracted(project.select([*(tables or ()), *(select or ())]))


def _print_contract(document: "ContractDocument") -> None:
    print(printable(f"{document.table}: {document.description}".removesuffix(": ")))
    consumers = ", ".join(document.consumers) or "nobody named"
    print(printable(f"Produced by {document.owner or 'nobody named'}, for {consumers}."), end=" ")
    evidence = f"Evidence is of release {document.release}."
    print(evidence if document.release else "Nothing is published.", end="\n\n")
    columns = [
        (c.name, c.type, "" if c.required else "yes", c.unit, c.description, ", ".join(c.rules))
        for c in document.columns
    ]
    print_table(["column", "type", "null", "unit", "meaning", "rules"], columns, end="\n")
    rows = [
        ("" if nth else clause, s.check, s.limit, s.severity, s.observed, s.outcome, s.evidence)
        for clause, statuses in groupby(document.checks, key=lambda status: status.clause)
        for nth, s in enumerate(statuses)
    ]
    print_table(["clause", "check", "at most", "severity", "observed", "verdict", "evidence"], rows)
    print()


def cost(tables: Tables = None, select: Select = None, as_json: Json = False) -> None:
    """Show each table's cost by month with the likely cause, and how long its builds take."""
    from lakehouse.reporting.costs import costs

    with open_session() as (workspace, _):
        names = _contracted(workspace.project, tables, select)
        names = tuple(name for name in names if not name.startswith("bronze."))
        found = costs(workspace, workspace.published_release(), names)
    if as_json:
        print_json({"tables": found})
    else:
        _print_monthly_costs(found)
        _print_build_times(found)


def _print_monthly_costs(found: list["TableCost"]) -> None:
    from lakehouse.contracts.check import format_figure
    from lakehouse.reporting.costs import cost_measures

    measures = cost_measures(month for each in found for month in each.months)
    rows, causes = [], []
    for each in found:
        before = None
        for month in each.months:
            rise, what = month.rise(before) if before else (0, "")
            trend = what and f"{'+' if rise >= 0 else ''}{format_figure(rise, 'share')} {what}"
            figures = [check.show(month.per_million.get(check.name)) for check in measures]
            rows.append((each.table, month.month, Count(month.rows), *figures, trend))
            if month.rows:
                before = month
        if each.months:
            latest = each.months[-1]
            causes += [f"{each.table} {latest.month}, {why}." for why in latest.causes]
    print("For each million rows delivered, with the work upstream:\n")
    print_table(["table", "month", "rows", *(check.name for check in measures), "trend"], rows)
    print()
    if causes:
        print_lines(causes)
        print()


def _print_build_times(found: list["TableCost"]) -> None:
    print("Seconds of each build that went on the table itself:\n")
    times = [
        (t.table, Count(t.builds), *(round(s, 2) for s in t.seconds.values()), t.slowest_release)
        for t in found
        if t.builds
    ]
    print_table(["table", "builds", "p50", "p95", "p99", "slowest release"], times)
