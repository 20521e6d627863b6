"""The `plan` and `build` commands."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Env, First, Force, Json, Last, Select, flag, option
from lakehouse.cli.output import (
    Count,
    counted,
    print_error,
    print_json,
    print_lines,
    print_table,
    span,
)
from lakehouse.cli.results import report_result
from lakehouse.cli.session import current_settings, open_session
from lakehouse.errors import RefusedError, UsageError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.engine.plan.steps import Step
    from lakehouse.reporting.eta import Flow
    from lakehouse.reporting.review import CodeChange
    from lakehouse.reporting.windows import InputExplanation


def plan(
    select: Select = None,
    first: First = None,
    last: Last = None,
    force: Force = False,
    explain: Annotated[bool, flag("--explain", "Show each input's window, and why.")] = False,
    as_json: Json = False,
) -> int:
    """Show which partitions are stale and why, and what each change to the code does."""
    from lakehouse.diagnosis.causes import undeclared_tables
    from lakehouse.engine.audit.schema import refuse_breaking_changes
    from lakehouse.engine.build import plan
    from lakehouse.reporting.eta import estimate
    from lakehouse.reporting.review import review
    from lakehouse.reporting.table_names import describe_renames, describe_undeclared
    from lakehouse.reporting.windows import explain_windows

    with (
        open_session() as (workspace, progress),
        workspace.tables.remembering(workspace.settings.memo_path, writes=False),
    ):
        scope = workspace.scope(select, first, last)
        refusal = None
        try:
            refuse_breaking_changes(workspace, scope.tables)
        except RefusedError as error:  # it comes last, after what the change would do
            refusal = error
        found = plan(workspace, scope, force=force, progress=progress)
        steps, changes = found.steps, review(workspace, found)
        flow = estimate(workspace, found) if any(s.action == "build" for s in steps) else None
        release = workspace.current_release()
        models = workspace.tables.models(scope.tables).values()
        columns = {name: table.partition_by for name, table in workspace.project.tables.items()}
    windows = explain_windows(models, columns) if explain else []
    notes = [note for table in models for note in table.notes]
    undeclared, renames = undeclared_tables(workspace.project, release), release.renaming
    if as_json:
        fields = ("table", "partition", "reason", "action")
        listed = [{name: getattr(step, name) for name in fields} for step in steps]
        stale = [step for step in listed if step["action"] != "stay_rolled_back"]
        kept = [step for step in listed if step["action"] == "stay_rolled_back"]
        answer: dict[str, object] = {
            "stale": stale,
            "rolled_back": kept,
            "estimated_seconds": flow and flow.seconds,
            "notes": notes,
            "undeclared_tables": undeclared,
            "renames": renames,
            "changes": changes,
        }
        if explain:
            answer["windows"] = windows
        if refusal:
            answer["error"] = str(refusal)
        print_json(answer)
    else:
        for window in windows:
            _print_window(window)
        if windows or notes:
            print_lines([*notes, ""])
        _print_steps(steps, flow)
        for change in changes:
            _print_change(change)
        for line in (*describe_renames(renames), *describe_undeclared(undeclared)):
            print(line)

    if refusal:
        print_error(str(refusal), as_json=False)
        return refusal.exit_status
    return 0


def _print_window(window: "InputExplanation") -> None:
    reader = f"Each {window.grain} of {window.table}" if window.grain else window.table
    print(f"{reader} reads {window.input}: {window.window}")
    print_lines([f"  because: {clause}" for clause in window.because])
    if window.advice:
        print(printable(f"  to narrow it: {window.advice}"))


def _print_steps(steps: Sequence["Step"], flow: "Flow | None") -> None:
    from lakehouse.tables.durations import format_seconds

    if not steps:
        print("Nothing is stale.")
        return
    groups = defaultdict(list)
    for step in steps:
        groups[step.table, step.reason].append(step.partition)
    rows = [(name, Count(len(keys)), span(keys), why) for (name, why), keys in groups.items()]
    print_table(["table", "stale", "partitions", "why"], rows)
    if flow and flow.backlog and flow.seconds:
        work = f"{format_seconds(flow.seconds)} for {counted(int(flow.backlog), 'row')}"
        print(f"\nAbout {work}, at this lake's measured rate.")


def _print_change(change: "CodeChange") -> None:
    from lakehouse.tables.durations import format_seconds

    verbs = {"breaking": "breaks", "additive": "only adds", "none": "changes no rows"}
    time = "" if change.seconds is None else f", about {format_seconds(change.seconds)}"
    work = counted(change.partitions, "partition")
    print(f"\nThe change to {change.table} {verbs[change.kind]}: {work}{time}.")
    details = {
        "Adds": change.added,
        "Removes": change.removed,
        "May change": change.changed,
        "Affects": [f"{name} ({', '.join(own)})" for name, own in change.affected.items()],
        "Consumers": change.consumers,
    }
    print_lines([f"  {label}: {', '.join(names)}" for label, names in details.items() if names])


def build(
    context: typer.Context,
    select: Select = None,
    first: First = None,
    last: Last = None,
    force: Force = False,
    atomic: Annotated[bool, flag("--atomic", "One release, however long the range.")] = False,
    chunk_days: Annotated[
        int | None, option("N", "Days in each release. By default, by size.", min=1)
    ] = None,
    throttle: Annotated[float | None, option("SECONDS", "Pause between releases.", min=0)] = None,
    env: Env = None,
    stage: Annotated[
        str | None, option("NAME", "Build a candidate, with new deliveries, for `publish`.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Build what is stale, and publish what passes."""
    from lakehouse.engine.build import build
    from lakehouse.operations.environments import drop_environment, expired
    from lakehouse.orchestration.recorder import Recorder
    from lakehouse.settings import check_label

    if env is not None and stage is not None:
        raise UsageError("Choose one of --env and --stage.")
    with ExitStack() as stack:
        settings = current_settings(chunk_days=chunk_days, throttle=throttle, env=env)
        candidate = None if stage is None else check_label(stage)
        with open_session(settings) as (workspace, show):
            stack.enter_context(workspace.tables.remembering(settings.memo_path, writes=True))
            recorder = stack.enter_context(closing(Recorder(workspace, context.obj)))

            def progress(task: str, done: int, total: int) -> None:
                show(task, done, total)
                if not (candidate or env):
                    recorder.prepare()

            scope = workspace.scope(select, first, last)
            result = build(
                workspace, scope, force=force, atomic=atomic, candidate=candidate, progress=progress
            )
        if env:  # nobody runs `maintain` where production can only be read
            for name in expired(settings, workspace.clock(), only_outside=True):
                drop_environment(settings, name)
        return report_result(workspace, result, as_json, recorder)
