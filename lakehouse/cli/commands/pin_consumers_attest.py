"""The `pin`, `consumers` and `attest` commands."""

from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse.cli.options import Json, ReleaseName, day_option, flag, option
from lakehouse.cli.output import Count, counted, print_answer, print_json, print_lines, print_table
from lakehouse.cli.session import open_log
from lakehouse.errors import NotFoundError, UsageError

if TYPE_CHECKING:
    from lakehouse.lineage.consumers import Consumer

Note = Annotated[str, option("TEXT", "Anything to keep with it, such as a link.")]


def pin(
    name: Annotated[str, typer.Argument(help="What needs the release, such as a training run.")],
    release: ReleaseName = None,
    tables: Annotated[
        list[str] | None,
        option("TABLE", "A table that it read. May repeat. By default, all.", "--table"),
    ] = None,
    note: Note = "",
    remove: Annotated[bool, flag("--remove", "Let the release expire again.")] = False,
    as_json: Json = False,
) -> None:
    """Record a consumer of a release. That names the release, and protects it from retention."""
    from lakehouse.reporting.published import open_release

    if remove:
        log = open_log()
        if name not in (pins := log.pins()):
            raise NotFoundError("pin", name, pins)
        number = pins[name]
        log.unpin(name)
    else:
        chosen = open_release(release)
        chosen.pin(name, tables=tables or (), note=note)
        number = chosen.number
    text = f"Release {number} is {'no longer pinned' if remove else 'pinned'} as {name}."
    print_answer(as_json, {"pin": name, "release": number, "removed": remove}, text)


def consumers(
    name: Annotated[str | None, typer.Argument(help="A pin, to show what it saw.")] = None,
    delivery: Annotated[str | None, option("FILE", "Only those that saw this file.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a consumer saw, or who consumed a delivery."""
    from lakehouse.engine.state.deliveries import find_deliveries
    from lakehouse.lineage.consumers import consumer

    log = open_log()
    pins = log.consumers()
    if name is not None and name not in pins:
        raise NotFoundError("pin", name, pins)
    found = [consumer(log, each, pins[each]) for each in pins if name in (None, each)]
    if delivery is not None:
        wanted = {(s, d.name, d.revision) for s, d in find_deliveries(log.chosen(None), delivery)}
        found = [
            each
            for each in found
            if not each.is_complete
            or any((d.source, d.delivery, d.revision) in wanted for d in each.deliveries)
        ]
    if as_json:
        print_json({"consumers": found})
        return
    if not found:
        print(f"No pinned consumer saw {delivery}." if delivery else "Nothing is pinned.")
        return
    rows = []
    for each in found:
        pin = each.pin
        tables = ", ".join(pin.tables) or "all"
        rows.append((each.name, pin.release, pin.by, pin.at and pin.at.date(), tables, pin.note))
    print_table(["consumer", "release", "by", "on", "tables", "note"], rows)
    for who in (each.name for each in found if not each.is_complete):
        print(f"{who} read stale rows whose inputs have expired, so it may have seen more.")
    if name:
        _print_what_it_saw(found[0])


def _print_what_it_saw(consumer: "Consumer") -> None:
    tables = [
        (t.table, Count(t.rows), t.digest[:12], ", ".join(code[:12] for code in t.code))
        for t in consumer.tables
    ]
    print()
    print_table(["table", "rows", "digest", "code"], tables)
    print(f"\nFrom {counted(len(consumer.deliveries), 'delivery')}:")
    lines = [f"  {d.source} {d.delivery}#{d.revision} {d.sha256[:12]}" for d in consumer.deliveries]
    print_lines(lines)


def attest(
    kind: Annotated[str | None, typer.Argument(help="Such as licence. Omit it to list.")] = None,
    table: Annotated[str | None, option("TABLE", "What it is about.")] = None,
    release: Annotated[str | None, option("N", "Limit it to this release's rows.")] = None,
    owner: Annotated[str, option("WHO", "Who vouches for it.")] = "",
    expires: Annotated[date | None, day_option("Its last day.")] = None,
    note: Note = "",
    as_json: Json = False,
) -> None:
    """Attach evidence that no hash can give, such as a licence or a review, or list it."""
    from lakehouse.operations.attest import attest

    log = open_log()
    if kind is None:
        listed = log.journal.attestations()
    elif owner.strip() and expires and (table or release):
        listed = [attest(log, kind, table, release, owner, expires, note, datetime.now(UTC))]
    else:
        raise UsageError("Evidence needs --owner, --expires, and --table or --release.")
    if as_json:
        print_json({"evidence": listed})
    else:
        rows = [
            (e.kind, e.table or "all", e.release or "any", e.owner, e.expires, e.note)
            for e in listed
        ]
        print_table(["evidence", "table", "release", "owner", "expires", "note"], rows)
