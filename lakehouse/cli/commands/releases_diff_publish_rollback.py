"""The `releases`, `diff`, `publish` and `rollback` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Json, Reason, Select, flag, option
from lakehouse.cli.output import (
    counted,
    plain,
    print_answer,
    print_json,
    print_lines,
    print_table,
    revision,
    span,
)
from lakehouse.cli.results import record_release, report_result
from lakehouse.cli.session import open_log, open_session, open_workspace, working
from lakehouse.errors import DamagedFileError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.reporting.diff import TableDiff
    from lakehouse.storage.metadata.release import Release

Named = Annotated[str | None, typer.Argument(help="A release's number, a pin, or a candidate.")]


def releases(
    which: Named = None,
    limit: Annotated[int, option("N", "How many to list, newest first.", min=1)] = 20,
    as_json: Json = False,
) -> None:
    """List releases with what each did, and the candidates that are staged. Or show one."""
    log = open_log()
    if which is not None:
        _show(log.named(which), as_json)
        return
    latest, pins = log.latest(), log.pins()
    listed = [
        {
            "release": manifest.release,
            "published_at": manifest.published_at,
            "run_id": manifest.run_id,
            "built": manifest.built,
            "held": manifest.held,
            "decisions": manifest.decisions,
            "rewrites": manifest.rewrites,
            "pins": (names := [name for name in pins if pins[name] == manifest.release]),
            "expired": manifest.release < latest.manifest.kept_from and not names,
        }
        for manifest in (log.release(n).manifest for n in range(latest.number, 0, -1)[:limit])
    ]
    if as_json:
        print_json({"releases": listed, "candidates": log.candidates()})
        return
    rows = []
    for each in plain(listed):
        remarks = ["{action} {subject}, by {by}: {reason}".format(**d) for d in each["decisions"]]
        remarks += ["rewritten by {action}: {reason}".format(**d) for d in each["rewrites"]]
        remarks += [f"pinned as {name}" for name in each["pins"]] + ["expired"] * each["expired"]
        remarks += ["lost to damage"] * log.release(each["release"]).manifest.is_lost
        built, held = (sum(map(len, each[kind].values())) for kind in ("built", "held"))
        published = each["published_at"][:19].replace("T", " ")
        rows.append((each["release"], published, built, held, "; ".join(remarks)))
    print_table(["release", "published (UTC)", "built", "held", "remarks"], rows)
    if log.candidates():
        print(f"\nStaged: {', '.join(log.candidates())}")


def _show(release: "Release", as_json: bool) -> None:
    from lakehouse.reporting.manifest import in_full

    if as_json:
        print_json(in_full(release))
        return
    manifest, checkout = release.manifest, release.manifest.checkout
    git = revision(checkout.git_revision, checkout.git_dirty) if checkout else "not recorded"
    print(f"Release {release.number}, of {manifest.published_at:%Y-%m-%d %H:%M:%S} UTC.")
    for each in manifest.rewrites:
        print(f"Rewritten by {each.action} on {each.at:%Y-%m-%d}: {printable(each.reason)}")
    print(f"Run: {manifest.run_id}\nGit: {git}")
    print(f"Libraries: {', '.join(map(' '.join, manifest.libraries.items()))}\n")
    rows = []
    for name, code in manifest.code.items():
        causes = ", ".join(f"{why} ({count:,})" for why, count in code.causes.items())
        rows.append((name, code.hash[:12], span(manifest.built.get(name, ())), causes))
    print_table(["table", "code", "built", "why"], rows)
    print("\nWith --json: its deliveries, files, hashes, code and verdicts.")


def diff(
    old: Named = None, new: Named = None, select: Select = None, as_json: Json = False
) -> None:
    """Compare two releases, one with the current one, or by default the last two."""
    from lakehouse.reporting.diff import diff
    from lakehouse.storage.metadata.log import require_published

    log = open_log()
    current = require_published(log.latest())
    if old is None:
        sides = log.readable(current.number - 1) if current.number > 1 else log.empty(), current
    elif new is None:
        sides = (current, log.named(old)) if old in log.candidates() else (log.named(old), current)
    else:
        sides = log.named(old), log.named(new)
    with working():
        published = sides[0].manifest.tables | sides[1].manifest.tables
        found = list(diff(*sides, open_workspace().project.select(select) if select else published))
    if as_json:
        print_json({"tables": found})
        return
    for table in found:
        _print_diff(table)
    if not found:
        print("No table differs.")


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


def publish(
    name: Annotated[str, typer.Argument(help="As given to `build --stage`.")],
    discard: Annotated[bool, flag("--discard", "Throw it away instead.")] = False,
    reason: Reason = "none given",
    as_json: Json = False,
) -> int:
    """Publish a staged candidate as it is, unless its inputs have changed."""
    from lakehouse.operations.publish import publish

    if discard:
        log = open_log()
        log.candidate(name)  # raises if there is none
        log.discard(name)
        print_answer(as_json, {"discarded": name}, f"Discarded {name}.")
        return 0
    with open_session() as (workspace, _):
        result = publish(workspace, name, reason)
    return report_result(workspace, result, as_json)


def rollback(
    number: Annotated[int, typer.Argument(metavar="N", help="The release to go back to.")],
    reason: Reason = "none given",
    as_json: Json = False,
) -> None:
    """Serve an earlier release's silver and gold again, as a new release."""
    from lakehouse.operations.repair import repair
    from lakehouse.operations.rollback import rollback

    with open_session() as (workspace, progress):
        try:
            workspace.current_release()
        except DamagedFileError:  # a rollback keeps bronze, so that has to be recovered first
            workspace.log.readable(number)
            print_lines(repair(workspace, progress)[0].notes)
        result, restored = rollback(workspace, number, reason)
        result = record_release(workspace, result, progress)
    if as_json:
        print_json({"release": result.release, "rolled_back": restored})
    elif restored:
        rows = [(name, len(keys), span(keys)) for name, keys in restored.items()]
        print_table(["table", "rolled back", "partitions"], rows)
        print(f"\nPublished release {result.release}, with the rows of release {number}.")
        if restored.keys() & workspace.project.models.keys():
            print(
                "Builds leave these partitions alone until their code or inputs change, or --force."
            )
    else:
        print(f"Silver and gold have the rows of release {number} already.")
