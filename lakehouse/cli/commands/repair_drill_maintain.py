"""The `repair`, `drill` and `maintain` commands."""

from datetime import date
from typing import Annotated

from lakehouse.cli.options import Json, day_option, flag, option
from lakehouse.cli.output import counted, plain, print_json, print_lines, span
from lakehouse.cli.results import record_release
from lakehouse.cli.session import open_session, open_workspace, working


def repair(as_json: Json = False) -> int:
    """Build again each file or release that is damaged, and all that was built from it."""
    from lakehouse.operations.repair import repair

    with open_session() as (workspace, progress):
        result, found, left = repair(workspace, progress)
        if result.release:
            result = record_release(workspace, result, progress)
    if as_json:
        rebuilt = {"release": result.release, "built": result.built, "notes": result.notes}
        print_json({**rebuilt, "damaged": [*map(str, found)], "unrepaired": [*map(str, left)]})
    elif not found and not result.release:
        print_lines(result.notes or ["No file is damaged."], "see `lakehouse releases`.")
    elif not found:
        print_lines([*result.notes, *result.problems], "see `lakehouse status`.")
        print(f"No file is damaged now. Published release {result.release}.")
    else:
        print_lines([f"{d}, and cannot be rebuilt" if d in left else str(d) for d in found])
        print_lines([*result.notes, *result.problems], "see `lakehouse status`.")
        print(f"Repaired {len(found) - len(left):,} of {counted(len(found), 'file')}.")
        if left:
            print("Land a lost delivery again, or fix a held partition, and then repair again.")
    return 1 if left or not result.passed else 0


def drill(
    table: Annotated[
        str | None, option("TABLE", "One that reads a source.", "--select", "-s")
    ] = None,
    day: Annotated[date | None, day_option("By default, the newest with rows.")] = None,
    month: Annotated[bool, flag("--month", "That day's whole month.")] = False,
    as_json: Json = False,
) -> int:
    """On a copy: corrupt silver, detect it, replay it from bronze, compare, and time it."""
    from lakehouse.operations.drill import drill

    with working() as progress:
        done = drill(open_workspace(), table, day, "month" if month else "day", progress)
    if as_json:
        print_json({"passed": done.is_sound, "in_time": done.is_in_time, **plain(done)})
        return 0 if done.is_sound else 1
    rows = counted(done.rows, "row")
    print(f"On a copy, corrupted {done.table} {span(done.partitions)} ({rows}).")
    print(f"Detected {done.detected:,} of {counted(done.corrupted, 'file')} by their hashes.")
    print(f"Replayed {', '.join(done.replayed)} from the delivered bytes.")
    print_lines(done.differences)
    print(
        f"The replay {'matches' if done.is_sound else 'does not match'} the lake. "
        f"It took {done.seconds:.1f} s, "
        f"{'within' if done.is_in_time else 'over'} the promised {done.promised_seconds:,.0f} s."
    )
    return 0 if done.is_sound else 1


def maintain(
    dry_run: Annotated[bool, flag("--dry-run", "Say what would be done.")] = False,
    as_json: Json = False,
) -> None:
    """Compact small files, apply the declared retention, and remove what nothing needs."""
    from lakehouse.operations.maintain import maintain

    with open_session() as (workspace, progress):
        result, done = maintain(workspace, dry_run=dry_run)
        if result.release:
            result = record_release(workspace, result, progress)
    if as_json:
        print_json({"release": result.release, **plain(done)})
        return
    if dry_run:
        print("A dry run. Nothing was changed.")
    print(f"Files saved by compaction: {done.compacted_files:,}")
    print(f"Releases expired: {done.expired_releases:,}")
    if done.expired_environments:
        print(f"Environments expired: {', '.join(done.expired_environments)}")
    for source, names in done.expired_deliveries.items():
        print_lines([f"Expired in {source}, and no longer replayable: {span(names)}"], "")
    print(f"Files removed: {done.removed_files:,} ({done.removed_bytes / 2**20:,.1f} MiB)")
