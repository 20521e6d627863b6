"""`lineage`, `trace` and `reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Every, Json, Sample, Seed, Which, seed_or_any
from lakehouse.cli.output import (
    Count,
    counted,
    plain,
    print_json,
    print_lines,
    print_table,
    revision,
    span,
)
from lakehouse.cli.session import open_log, open_workspace, working
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.lineage.columns.graph import Graph

TableName = Annotated[str, typer.Argument(metavar="TABLE")]
_RUNS = 6


def lineage(
    subject: Annotated[str, typer.Argument(metavar="TABLE[.COLUMN]")],
    downstream: Annotated[
        bool, typer.Option("--downstream", help="What depends on it, not what it depends on.")
    ] = False,
    sql: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read these .sql files, not the project.")
    ] = None,
    dialect: Annotated[str, typer.Option(metavar="NAME", help="Of those files.")] = "duckdb",
    as_mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid chart.")] = False,
    as_json: Json = False,
) -> None:
    """Show where a column or table comes from, or what would break if it changed."""
    from lakehouse.lineage.columns import drawing
    from lakehouse.lineage.columns.folder import SqlFolder
    from lakehouse.lineage.columns.graph import FEEDS
    from lakehouse.lineage.columns.project import project_graph

    with working():
        folder = SqlFolder(sql, dialect) if sql else None
        graph = folder.graph() if folder else project_graph(open_workspace().tables)
    problems = folder.problems if folder else []
    for problem in problems:
        typer.echo(printable(problem), err=True)
    found = graph.find(subject)
    if isinstance(found, str):
        edges = _table_edges(graph, found, downstream)
        answer = {"table": found, "edges": [{"source": a, "target": b} for a, b in edges]}
        chart = drawing.mermaid(found, [(a, b, (FEEDS,)) for a, b in edges])
        tree = drawing.tree(found, lambda table: graph.neighbours(table, downstream=downstream))
    else:
        reach = graph.reach(found, downstream=downstream)
        steps = [(str(edge.source), str(edge.target), edge.roles) for edge in reach.edges]
        listed = [{"source": a, "target": b, "roles": roles} for a, b, roles in steps]
        answer = plain(reach) | {"edges": listed}
        chart, tree = (
            drawing.mermaid(str(found), steps, reach.unknown),
            drawing.column_tree(graph, reach),
        )
    if as_json:
        print_json(answer | {"problems": problems})
    else:
        print(*map(printable, chart if as_mermaid else tree), sep="\n")


def _table_edges(graph: "Graph", start: str, downstream: bool) -> list[tuple[str, str]]:
    tables, edges = [start], []
    for table in tables:
        for other in graph.neighbours(table, downstream=downstream):
            edges.append((table, other) if downstream else (other, table))
            tables += [other] * (other not in tables)
    return edges


def trace(
    table: TableName,
    partition: Annotated[
        str | None, typer.Option(metavar="P", help="Such as 2026-03-05, if it has partitions.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only these rows: \"country = 'France'\".")
    ] = None,
    release: Which = None,
    as_json: Json = False,
) -> None:
    """Show which delivered lines, through which code and runs, gave some rows."""
    from lakehouse.lineage.trace import trace

    log = open_log()
    chosen = log.chosen(release)
    found = trace(log, chosen, table, partition, where)
    if as_json:
        print_json(
            {"exact": not found.superset_because and not found.incomplete_because, **plain(found)}
        )
        return
    if found.rows:
        print_table(list(found.rows[0]), [list(row.values()) for row in found.rows])
        print()
    chain = [
        (
            k.table,
            span(k.partitions),
            Count(k.rows),
            k.code[:12],
            revision(k.git_revision, k.git_dirty),
            k.release,
            k.run_id,
        )
        for k in found.chain
    ]
    print_table(["table", "partitions", "rows", "code", "git", "release", "run"], chain)
    print()
    deliveries = [
        (d.source, d.delivery, d.revision, d.sha256[:12], d.release, Count(d.rows), _lines(d.lines))
        for d in found.deliveries
    ]
    print_table(
        ["source", "delivery", "revision", "sha256", "release", "rows", "lines"], deliveries
    )
    print()
    print_lines([f"This is a superset. {why}." for why in found.superset_because], "see --json.")
    print_lines([f"This is incomplete. {why}." for why in found.incomplete_because], "see --json.")
    if not found.superset_because and not found.incomplete_because:
        print("These are exactly the lines that counted.")


def _lines(runs: list[tuple[int, int]]) -> str:
    shown = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:_RUNS]]
    return ", ".join(shown) + (", ... (see --json)" if len(runs) > _RUNS else "")


def reproduce(
    table: TableName,
    partition: Annotated[
        str | None, typer.Option(metavar="P", help="By default, a sample.")
    ] = None,
    release: Which = None,
    sample: Sample = 5,
    every: Every = False,
    seed: Seed = None,
    as_json: Json = False,
) -> int:
    """Rebuild from bronze with the code recorded then, and compare. This runs that Python."""
    from lakehouse.operations.reproduce import reproduce
    from lakehouse.settings import read_settings

    seed = seed_or_any(seed)
    with working() as progress:
        found = reproduce(
            read_settings(),
            open_log().chosen(release),
            table,
            partition,
            sample=None if every else sample,
            seed=seed,
            progress=progress,
        )
    if as_json:
        print_json({"passed": found.passed, "seed": seed, **plain(found)})
        return 0 if found.passed else 1
    for name, keys in reversed(found.rebuilt.items()):
        print(f"Rebuilt {counted(len(keys), 'partition')} of {name}: {span(keys)}")
    for name, versions in found.libraries.items():
        print(f"{name} was {versions['then'] or 'not recorded'}, and is {versions['now']}.")
    print_lines([f"Cannot rebuild {why}" for why in found.impossible], "see --json.")
    print_lines(list(map(str, found.mismatches)), "see --json, which has sample rows too.")
    verdict = (
        f"is reproduced: all {found.rows:,} rows match" if found.passed else "is not reproducible"
    )
    sampled = "" if every or partition else f" (--seed {seed})"
    print(f"{table} in release {found.release} {verdict}{sampled}.")
    return 0 if found.passed else 1
