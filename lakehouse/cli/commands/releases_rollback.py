"""The `releases` and `rollback` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Json, Named, Reason, option
from lakehouse.cli.output import (
    print_json,
    print_lines,
    print_table,
    revision,
    span,
)
from lakehouse.cli.results import record_release
from lakehouse.cli.session import open_log, open_session
from lakehouse.errors import DamagedFileError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.storage.metadata.release import Release
    from lakehouse.storage.records import Manifest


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
    manifests = [log.release(number).manifest for number in range(latest.number, 0, -1)[:limit]]
    listed, rows = [], []
    for manifest in manifests:
        names = [name for name, number in pins.items() if number == manifest.release]
        is_expired = manifest.release < latest.manifest.kept_from and not names
        fields = ("release", "published_at", "run_id", "built", "held", "decisions", "rewrites")
        summary = {field: getattr(manifest, field) for field in fields}
        listed.append(summary | {"pins": names, "expired": is_expired})
        rows.append(_row(manifest, names, is_expired))
    candidates = log.candidates()
    if as_json:
        print_json({"releases": listed, "candidates": candidates})
        return
    print_table(["release", "published (UTC)", "built", "held", "remarks"], rows)
    if candidates:
        print(f"\nStaged: {', '.join(candidates)}")


def _row(manifest: "Manifest", pins: list[str], is_expired: bool) -> tuple[object, ...]:
    """Return a release's row in the list."""
    remarks = [f"{d.action} {d.subject}, by {d.by}: {d.reason}" for d in manifest.decisions]
    remarks += [f"rewritten by {d.action}: {d.reason}" for d in manifest.rewrites]
    remarks += [f"pinned as {name}" for name in pins]
    if is_expired:
        remarks.append("expired")
    if manifest.is_lost:
        remarks.append("lost to damage")
    published = manifest.published_at and f"{manifest.published_at:%Y-%m-%d %H:%M:%S}"
    built, held = (sum(map(len, keys.values())) for keys in (manifest.built, manifest.held))
    return manifest.release, published, built, held, "; ".join(remarks)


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
