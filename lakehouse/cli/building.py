"""`plan` and `build`."""

import sys
from collections import defaultdict
from typing import TYPE_CHECKING

from lakehouse.cli.options import First, Force, Json, Last, Select
from lakehouse.cli.output import Count, counted, print_json, print_lines, print_table, span
from lakehouse.cli.session import open_workspace, working

if TYPE_CHECKING:
    from lakehouse.engine.build import BuildResult
    from lakehouse.engine.context import Progress
    from lakehouse.engine.workspace import Workspace


def plan(
    select: Select = None,
    first: First = None,
    last: Last = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Show which partitions are stale, and why. Nothing is written."""
    from lakehouse.engine.build import plan
    from lakehouse.engine.scope import scope_of

    with working() as progress:
        workspace = open_workspace()
        scope = scope_of(workspace, select or (), first, last)
        steps = plan(workspace, scope, force=force, progress=progress)
    if as_json:
        fields = ("table", "partition", "reason", "action")
        print_json({"stale": [{name: getattr(step, name) for name in fields} for step in steps]})
    elif steps:
        groups = defaultdict(list)
        for step in steps:
            groups[step.table, step.reason].append(step.partition)
        rows = [
            (name, Count(len(keys)), span(keys), reason) for (name, reason), keys in groups.items()
        ]
        print_table(["table", "stale", "partitions", "why"], rows)
    else:
        print("Nothing is stale.")


def build(
    select: Select = None,
    first: First = None,
    last: Last = None,
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Build what is stale, and publish what passes as one release."""
    from lakehouse.engine.build import build
    from lakehouse.engine.scope import scope_of

    with working() as progress:
        workspace = open_workspace()
        scope = scope_of(workspace, select or (), first, last)
        result = build(workspace, scope, force=force, progress=progress)
        tell_dagster(workspace, result, progress)
    if as_json:
        print_json(result)
    else:
        print_result(workspace, result)
    return 0 if result.passed else 1


def tell_dagster(workspace: "Workspace", result: "BuildResult", progress: "Progress") -> None:
    from lakehouse.orchestration.home import is_reported

    if result.release or not is_reported(workspace.settings, workspace.log.latest()):
        progress("Dagster", 0, 1)
        from lakehouse.orchestration.record import record_run

        record_run(workspace, result, {"lakehouse/command": " ".join(sys.argv[1:])[:200]})
        progress("Dagster", 1, 1)


def print_result(workspace: "Workspace", result: "BuildResult") -> None:
    release = workspace.log.release(result.release) if result.release else None
    if release:
        rows = []
        for name in workspace.project.tables:
            built, held = result.built.get(name, ()), result.held.get(name, ())
            total = release.table(name).rows(release.store, built)
            if built or held:
                size = sum(file.rows for file in total.files)
                rows.append((name, Count(len(built)), Count(size), Count(len(held)), span(built)))
        if rows:
            print_table(["table", "built", "rows", "held", "partitions"], rows)
            print()
    for name, keys in result.rechecked.items():
        print(f"Checked {counted(len(keys), 'partition')} of {name} again.")
    for name, keys in result.incomplete.items():
        print(f"Incomplete, for want of inputs that are missing or held: {name} {span(keys)}")
    print_lines([*result.notes, *result.problems], "see `lakehouse status`.")
    if result.held:
        print("A held partition keeps its last good rows. Mend the cause, and build again.")
    if not release:
        print(
            "Nothing to build." if result.passed else "Nothing has changed, so nothing was built."
        )
    else:
        print(f"{'Published' if result.built else 'Recorded'} release {release.number}.")
