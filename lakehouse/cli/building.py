"""`plan` and `build`."""

from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from lakehouse.cli.concluding import conclude
from lakehouse.cli.options import First, Force, Json, Last, Select
from lakehouse.cli.output import Count, counted, print_json, print_table, span
from lakehouse.cli.session import expects_news, open_workspace, working


def plan(
    select: Select = None,
    first: First = None,
    last: Last = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Show which partitions are stale, and why. Nothing is written."""
    from lakehouse.engine.build import planned
    from lakehouse.engine.clauses.meaning import refuse_breaking_changes
    from lakehouse.engine.scope import scope_of
    from lakehouse.observe.eta import estimate
    from lakehouse.tables.durations import format_seconds

    with working() as progress:
        workspace = open_workspace()
        scope = scope_of(workspace, select or (), first, last)
        refuse_breaking_changes(workspace, workspace.current_release(), scope.tables)
        with planned(workspace, scope, force=force, progress=progress) as walk:
            steps = walk.steps
            flow = estimate(walk) if any(step.action == "build" for step in steps) else None
    if as_json:
        fields = ("table", "partition", "reason", "action")
        listed = [{name: getattr(step, name) for name in fields} for step in steps]
        kept = [step for step in listed if step["action"] == "stay_rolled_back"]
        print_json(
            {
                "stale": [step for step in listed if step["action"] != "stay_rolled_back"],
                "rolled_back": kept,
                "estimated_seconds": flow and flow.seconds,
            }
        )
    elif steps:
        groups = defaultdict(list)
        for step in steps:
            groups[step.table, step.reason].append(step.partition)
        rows = [
            (name, Count(len(keys)), span(keys), reason) for (name, reason), keys in groups.items()
        ]
        print_table(["table", "stale", "partitions", "why"], rows)
        if flow and flow.backlog and flow.seconds:
            work = f"{format_seconds(flow.seconds)} for {counted(int(flow.backlog), 'row')}"
            print(f"\nAbout {work}, at this lake's measured rate.")
    else:
        print("Nothing is stale.")


def build(
    select: Select = None,
    first: First = None,
    last: Last = None,
    force: Force = False,
    atomic: Annotated[
        bool, typer.Option("--atomic", help="One release, however long the range.")
    ] = False,
    chunk_days: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Publish after this many days. [400]")
    ] = None,
    throttle: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Rest between releases.")
    ] = None,
    stage: Annotated[
        str | None, typer.Option(metavar="NAME", help="Build a candidate that no reader sees.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Build what is stale, and publish what passes."""
    from lakehouse.orchestration.assistant import Assistant

    with ExitStack() as ending:
        assistant = (
            ending.enter_context(closing(Assistant())) if expects_news() and not stage else None
        )

        from lakehouse.engine.build import build
        from lakehouse.engine.scope import scope_of
        from lakehouse.orchestration.recorder import Recorder
        from lakehouse.settings import read_settings
        from lakehouse.storage.log import check_label

        given = {"chunk_days": chunk_days, "throttle": throttle}
        settings = read_settings(**{name: v for name, v in given.items() if v is not None})
        candidate = None if stage is None else check_label(stage)
        with working() as show:
            workspace = open_workspace(settings)
            recorder = ending.enter_context(closing(Recorder(workspace, assistant)))

            def progress(task: str, done: int, total: int) -> None:
                show(task, done, total)
                if not candidate:
                    recorder.prepare()

            scope = scope_of(workspace, select or (), first, last)
            result = build(
                workspace, scope, force=force, atomic=atomic, candidate=candidate, progress=progress
            )
        return conclude(workspace, result, as_json, recorder)
