"""The last steps of each command that publishes: record the build, and print its result."""

from contextlib import closing
from typing import TYPE_CHECKING

from lakehouse.cli.output import Count, counted, print_json, print_lines, print_table, span
from lakehouse.cli.session import working
from lakehouse.progress import Progress

if TYPE_CHECKING:
    from lakehouse.engine.build import BuildResult
    from lakehouse.engine.workspace.workspace import Workspace
    from lakehouse.orchestration.recorder import Recorder


def report_result(
    workspace: "Workspace", result: "BuildResult", as_json: bool, recorder: "Recorder | None" = None
) -> int:
    """Record a build in Dagster, print what it did, and return the exit status."""
    with working() as progress:
        result = record_release(workspace, result, progress, recorder)
    if as_json:
        print_json(result)
    else:
        print_result(workspace, result)
    return exit_status(result)


def exit_status(result: "BuildResult") -> int:
    """Return 3 if a source was down, 1 if something failed or is held, and otherwise 0."""
    if result.outages:
        return 3
    return 0 if result.passed else 1


def record_release(
    workspace: "Workspace",
    result: "BuildResult",
    progress: Progress,
    recorder: "Recorder | None" = None,
) -> "BuildResult":
    """Send a build to OpenLineage and Dagster, and return its result with any new notes."""
    from lakehouse.lineage.emit import emit_openlineage
    from lakehouse.orchestration.recorder import Recorder

    if result.environment or workspace.settings.env:  # only production's builds are recorded
        return result
    result = emit_openlineage(workspace, result)
    progress("Dagster", 0, 1)
    with closing(recorder or Recorder(workspace)) as recorder:
        recorder.record(result)
    progress("Dagster", 1, 1)
    return result


def print_result(workspace: "Workspace", result: "BuildResult") -> None:
    """Print what a build built and held, and what to do next."""
    from lakehouse.engine.audit.problems import summarise

    if result.built or result.held:
        rows = []
        for name in workspace.project.tables:
            built, held = result.built.get(name, ()), result.held.get(name, ())
            if built or held:
                size = Count(result.rows.get(name, 0))
                rows.append((name, Count(len(built)), size, Count(len(held)), span(built)))
        print_table(["table", "built", "rows", "held", "partitions"], rows, end="\n")
    for name, keys in result.reused.items():
        print(f"Reused {counted(len(keys), 'partition')} of {name}, after checking them again.")
    for name, keys in result.rolled_back.items():
        print(f"Rolled back, so left alone until something changes or --force: {name} {span(keys)}")
    for name, keys in result.rechecked.items():
        print(f"Checked {counted(len(keys), 'partition')} of {name} again.")
    for name, keys in result.incomplete.items():
        print(f"Incomplete, because inputs are missing or held: {name} {span(keys)}")
    if result.releases:
        for name, count in result.quarantined.items():
            print(f"{name} has {counted(count, 'row')} in quarantine. See `lakehouse quarantine`.")
    print_lines(result.notes)
    print_lines(summarise(result.warnings), "see `lakehouse check`.")
    print_lines(result.problems, "see `lakehouse status`.")
    if result.held:
        print("A held partition keeps its last good rows. Fix the cause, and build again.")
    if any(failed.table.startswith("bronze.") for failed in result.failed):
        withdraw = "`lakehouse withdraw FILE --reason ...`"
        print(f"Replace an unreadable file, or dismiss it with {withdraw}.")
    if staged := result.candidate:
        print(f"Staged {staged}. Next: `lakehouse diff {staged}`, `lakehouse publish {staged}`.")
    elif env := result.environment:
        print(f"Built {env}. Next: `lakehouse diff --env {env}`, `lakehouse promote {env}`.")
    elif result.releases:
        noun = "releases" if len(result.releases) > 1 else "release"
        only_holds = result.held and not (result.built or result.reused)
        print(f"{'Recorded' if only_holds else 'Published'} {noun} {span(result.releases)}.")
    elif result.passed:
        print("Nothing to build.")
    else:
        print("Nothing has changed, so nothing was built.")
