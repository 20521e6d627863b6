"""The `lineage`, `trace` and `reproduce` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import (
    Env,
    Every,
    Json,
    ReleaseName,
    Sample,
    Seed,
    flag,
    option,
    seed_or_random,
)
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
from lakehouse.cli.session import current_settings, open_log, open_workspace, working
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.lineage.columns.graph import Graph

TableName = Annotated[str, typer.Argument(metavar="TABLE")]
_MAX_RANGES = 6


def lineage(
    subject: Annotated[str, typer.Argument(metavar="TABLE[.COLUMN]")],
    downstream: Annotated[bool, flag("--downstream", "Show what depends on it instead.")] = False,
    sql: Annotated[Path | None, option("DIR", "Read these .sql files instead.")] = None,
    dialect: Annotated[str, option("NAME", "The SQL dialect of those files.")] = "duckdb",
    as_mermaid: Annotated[bool, flag("--mermaid", "Print a Mermaid chart.")] = False,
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
        chart = drawing.mermaid(str(found), steps, reach.unknown)
        tree = drawing.column_tree(graph, reach)
    if as_json:
        print_json(answer | {"problems": problems})
    else:
        print(*map(printable, chart if as_mermaid else tree), sep="\n")


def _table_edges(graph: "Graph", start: str, downstream: bool) -> list[tuple[str, str]]:
    """Return each (source, target) pair of tables that is reachable from `start`."""
    tables, edges = [start], []
    for table in tables:
        for other in graph.neighbours(table, downstream=downstream):
            edges.append((table, other) if downstream else (other, table))
            if other not in tables:
                tables.append(other)
    return edges


def trace(
    table: TableName,
    partition: Annotated[str | None, option("P", "Such as 2026-03-05, if any.")] = None,
    where: Annotated[str | None, option("SQL", "Only these rows: \"country = 'France'\".")] = None,
    release: ReleaseName = None,
    env: Env = None,
    as_json: Json = False,
) -> None:
    """Show which delivered lines, through which code and runs, gave some rows."""
    from lakehouse.lineage.trace import trace

    log = open_log(env)
    found = trace(log, log.chosen(release), table, partition, where)
    is_exact = not found.superset_because and not found.incomplete_because
    if as_json:
        print_json({"exact": is_exact, **plain(found)})
        return
    if found.rows:
        print_table(list(found.rows[0]), [list(row.values()) for row in found.rows], end="\n")
    chain = []
    for link in found.chain:
        code = link.code[:12], revision(link.git_revision, link.git_dirty)
        what = link.table, span(link.partitions), Count(link.rows)
        chain.append((*what, *code, link.release, link.run_id))
    print_table(["table", "partitions", "rows", "code", "git", "release", "run"], chain, end="\n")
    deliveries = [
        (d.source, d.delivery, d.revision, d.sha256[:12], d.release, Count(d.rows), _lines(d.lines))
        for d in found.deliveries
    ]
    columns = ["source", "delivery", "revision", "sha256", "release", "rows", "lines"]
    print_table(columns, deliveries, end="\n")
    print_lines([f"This is a superset. {why}." for why in found.superset_because])
    print_lines([f"This is incomplete. {why}." for why in found.incomplete_because])
    if is_exact:
        print("These are exactly the lines that counted.")


def _lines(ranges: list[tuple[int, int]]) -> str:
    """Return ranges of line numbers as text, such as "2-5, 9"."""
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    more = ", ... (see --json)" if len(ranges) > _MAX_RANGES else ""
    return ", ".join(texts[:_MAX_RANGES]) + more


def reproduce(
    table: TableName,
    partition: Annotated[str | None, option("P", "By default, a sample.")] = None,
    release: ReleaseName = None,
    sample: Sample = 5,
    every: Every = False,
    seed: Seed = None,
    as_json: Json = False,
) -> int:
    """Rebuild from bronze with the code recorded then, and compare. This runs that Python."""
    from lakehouse.operations.reproduce import reproduce

    seed = seed_or_random(seed)
    size = None if every else sample
    with working() as progress:
        chosen = open_log().chosen(release)
        found = reproduce(
            current_settings(), chosen, table, partition, sample=size, seed=seed, progress=progress
        )
    if as_json:
        print_json({"passed": found.passed, "seed": seed, **plain(found)})
        return 0 if found.passed else 1
    for name, keys in reversed(found.rebuilt.items()):
        print(f"Rebuilt {counted(len(keys), 'partition')} of {name}: {span(keys)}")
    for name, versions in found.libraries.items():
        print(f"{name} was {versions['then'] or 'not recorded'}, and is {versions['now']}.")
    print_lines([f"Cannot rebuild {why}" for why in found.impossible])
    print_lines(list(map(str, found.mismatches)), "see --json, which has sample rows too.")
    success = f"is reproduced: all {found.rows:,} rows match"
    verdict = success if found.passed else "is not reproducible"
    sampled = "" if every or partition else f" (--seed {seed})"
    print(f"{table} in release {found.release} {verdict}{sampled}.")
    return 0 if found.passed else 1
