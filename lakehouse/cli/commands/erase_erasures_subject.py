"""The `erase`, `erasures` and `subject` commands."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Json, flag, option
from lakehouse.cli.output import (
    Count,
    counted,
    plain,
    print_answer,
    print_json,
    print_lines,
    print_table,
    span,
)
from lakehouse.cli.session import open_log, open_session
from lakehouse.errors import NotFoundError, UsageError
from lakehouse.quoting import printable

if TYPE_CHECKING:
    from lakehouse.contracts.masking import Scrubber
    from lakehouse.engine.build import BuildResult
    from lakehouse.storage.metadata.receipts import Receipt

Kind = Annotated[str, typer.Argument(metavar="SUBJECT", help="A kind of person, such as customer.")]
_VALUE = typer.Argument(metavar="VALUE", help="What identifies the person.")


def erase(
    context: typer.Context,
    kind: Kind,
    value: Annotated[str | None, _VALUE] = None,
    from_file: Annotated[Path | None, option("FILE", "Many people: one value to a line.")] = None,
    reason: Annotated[str, option("TEXT", "Why. It is kept, so leave the person out.")] = "",
    dry_run: Annotated[bool, flag("--dry-run", "Show what would go.")] = False,
    lift: Annotated[bool, flag("--lift", "Instead, let the person's new rows in again.")] = False,
    as_json: Json = False,
) -> None:
    """Take a person's rows out of every release and record, and keep them out."""
    from lakehouse.operations.erasure import erase as erasure
    from lakehouse.orchestration.recorder import Recorder

    if (value is None) == (from_file is None):
        raise UsageError("Give one VALUE, or --from-file.")
    if lift and dry_run:
        raise UsageError("Choose one of --lift and --dry-run.")
    values = _values_in(from_file) if from_file else [str(value)]
    with (
        open_session() as (workspace, progress),
        closing(Recorder(workspace, context.obj)) as recorder,
    ):

        def record(result: "BuildResult", scrubber: "Scrubber") -> None:
            recorder.record(result)
            recorder.scrub(scrubber)

        if lift:
            count = erasure.lift(workspace, kind, values)
        elif dry_run:
            receipt = erasure.dry_run(workspace, kind, values)
        else:
            receipt = erasure.erase(workspace, kind, values, reason, record, progress)
    if lift:
        text = f"Lifted {count:,} of {len(values):,}. Rows that were erased stay erased."
        print_answer(as_json, {"lifted": count}, text)
    elif as_json:
        print_json({**plain(receipt), "dry_run": dry_run})
    else:
        _print_receipt(receipt)


def _values_in(path: Path) -> list[str]:
    from lakehouse.projects.folder.documents import read_text

    if not path.is_file():
        raise UsageError(f"There is no file {path}.", value=path)
    lines = read_text(str(path), path, path.read_bytes()).splitlines()
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))


def _print_receipt(receipt: "Receipt") -> None:
    if receipt.finished_at:
        when = f"{receipt.finished_at:%Y-%m-%d %H:%M} UTC"
        print(
            printable(f"Erasure {receipt.id}, by {receipt.by} at {when}: {receipt.reason}"),
            end="\n\n",
        )
    else:
        print("A dry run. Nothing was changed.\n")
    rows = [
        (name, Count(receipt.rows[name]) if name in receipt.rows else None, Count(count))
        for name, count in receipt.partitions.items()
    ]
    if rows:
        print_table(["table", "rows erased", "partitions changed"], rows, end="\n")
    else:
        print("No delivered row is theirs.")
    if receipt.redacted_releases:
        print(f"Earlier releases redacted: {span(receipt.redacted_releases)}.")
    for name, keys in receipt.removed.items():
        print(
            f"Removed, as it could not be built again: {name} {span(keys)}. Run `lakehouse build`."
        )
    if search := receipt.search:
        files = counted(search.files, "stored file")
        print(f"Searched {files}: {len(search.mentions) or 'none'} had a value.")
        if search.mentions:
            print(
                "That may be by chance, in another person's row, or in a source with no subjects:"
            )
        print_lines([f"  {name}" for name in search.mentions])
        print_lines([f"  searched only in part: {name}" for name in search.unreadable])
    if beyond := receipt.beyond_reach:
        print("\nBeyond this lake's reach:")
        print_lines([f"  the landing file {name}" for name in beyond.landing])
        print_lines([f"  whatever the consumer {name} has copied" for name in beyond.consumers])
        print_lines([f"  {note}" for note in beyond.notes])


def erasures(
    which: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show its receipt.")] = None,
    as_json: Json = False,
) -> None:
    """List the erasures, or show one's receipt."""
    from lakehouse.storage.metadata.receipts import receipts

    found = {receipt.id: receipt for receipt in receipts(open_log().store)}
    if which is not None and which not in found:
        raise NotFoundError("erasure", which, found)
    shown = [found[which]] if which else list(found.values())
    if as_json:
        print_json({"erasures": shown})
    elif which and shown[0].finished_at:
        _print_receipt(shown[0])
    else:
        rows = [
            (
                r.id,
                r.subject,
                r.people,
                f"{r.finished_at:%Y-%m-%d %H:%M}" if r.finished_at else "not yet",
                r.reason,
            )
            for r in shown
        ]
        print_table(["erasure", "subject", "people", "finished (UTC)", "reason"], rows)


def subject(
    kind: Kind,
    value: Annotated[str, _VALUE],
    export: Annotated[Path | None, option("DIR", "Write their rows here, as JSON Lines.")] = None,
    as_json: Json = False,
) -> None:
    """Show or export all that the lake holds on one person."""
    from lakehouse.operations.erasure.export import holdings

    with open_session() as (workspace, _):
        found = holdings(workspace, kind, value, export)
    if as_json:
        print_json(found)
        return
    print_table(
        ["table", "rows"], [(name, Count(rows)) for name, rows in found.rows.items()], end="\n"
    )
    if found.unidentified:
        print(
            f"Made from their rows, with no column that names them: {', '.join(found.unidentified)}"
        )
    if export:
        print(f"Wrote {counted(len(found.files), 'file')} to {export}.")
