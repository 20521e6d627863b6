"""The hash of each partition's inputs. Its form is part of the lake's format.

A partition that has no input is left out, which stands for the empty hash.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import accumulate

from msgspec.structs import replace

from lakehouse.caching import cached_by_identity
from lakehouse.engine.state.deliveries import deliveries_by_day, delivery_faults
from lakehouse.engine.state.transaction import LakeState
from lakehouse.hashing import hash_of
from lakehouse.sources.deliveries import usable
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import CheckDependency, Delivery, Fingerprint, Version
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import WHOLE, Grain, PartitionKey, Period
from lakehouse.tables.windows import PARTITIONS, Window

InputHashes = dict[PartitionKey, str]


def delivery_hashes(state: TableState) -> InputHashes:
    """Hash the deliveries that are filed under each day of a source."""
    return dict(_delivery_hashes(state.deliveries))


@cached_by_identity
def _delivery_hashes(deliveries: Mapping[str, Delivery]) -> InputHashes:
    return {
        day: hash_of([(d.key, d.sha256, d.reading, d.withdrawn) for d in filed])
        for day, filed in deliveries_by_day(TableState(deliveries=deliveries)).items()
    }


def ledger_hashes(state: TableState, source: Sources) -> InputHashes:
    """Hash the delivered rows that count in each partition of a merged table."""
    return _with_faults({k: m.basis for k, m in state.merged.items() if m.basis}, state, source)


def history_hashes(state: TableState, source: Sources) -> InputHashes:
    """Hash all usable deliveries, since a change that has lost may be what was known once."""
    deliveries = usable(source.deliveries.values())
    in_ledger = {key for key, entry in state.entries.items() if not entry.skipped}
    entered = [(d.key, d.content) for d in deliveries if d.key in in_ledger]
    return _with_faults({WHOLE: hash_of(entered)} if entered else {}, state, source)


def with_lookups(delivered: InputHashes, lookups: InputHashes) -> InputHashes:
    """Add the hashes of a merged table's windows on its lookups, after a comma."""
    return delivered | {key: f"{delivered.get(key, '')},{each}" for key, each in lookups.items()}


def _with_faults(hashes: InputHashes, state: TableState, source: Sources) -> InputHashes:
    for key, faults in delivery_faults(state, source).items():
        form = "Suspect(delivery={!r}, unplaced_share={!r}, fault={!r})"  # as format 1 fixed it
        texts = [form.format(f.delivery, f.unplaced_share, f.problem) for f in faults]
        hashes[key] = hash_of(hashes.get(key), texts)
    return hashes


def window_hashes(
    windows: Sequence[Window], grain: Grain | None, lake: LakeState, calendar: Calendar
) -> InputHashes:
    """Hash the used columns of the rows in each partition's windows, as a number for each input.

    An empty partition and a missing one both add nothing, since a query cannot tell them apart.
    """
    columns = []
    for window in windows:
        sums = _sums(window, grain, lake, calendar)
        columns.append({key: _sum_text(total) for key, total in sums if total})
    return {key: ",".join(each.get(key, "") for each in columns) for key in set().union(*columns)}


def with_previous(wanted: Fingerprint, windows: int, before: Version | None) -> Fingerprint:
    """Return a fingerprint whose last window, on the partition before, holds another version."""
    others = wanted.inputs.split(",")[:-1] or [""] * (windows - 1)
    own = _sum_text(int(before.digest, 16)) if before and before.digest else ""
    return replace(wanted, inputs=",".join([*others, own]) if own or any(others) else "")


def _sum_text(total: int) -> str:
    """Write a sum of digests as it stands in a fingerprint."""
    return f"{total % 2**96:x}"


def timeline_ends(
    window: Window, grain: Grain | None, lake: LakeState, calendar: Calendar
) -> dict[PartitionKey, datetime]:
    """Return the moment up to which each partition reads a timeline."""
    own, events = calendar.partitioning(grain), lake.table(window.relies_on)
    theirs = calendar.partitioning(events.header.grain)
    newest = ((key, v.newest_event) for key, v in events.published.items() if key in theirs)
    if any(at and at >= theirs.period(key).end for key, at in newest):
        return dict.fromkeys(own.keys, Period().end)
    return {key: window.periods(own.period(key), calendar.zone)[-1].end for key in own.keys}


def _sums(
    window: Window, grain: Grain | None, lake: LakeState, calendar: Calendar
) -> Iterable[tuple[PartitionKey, int]]:
    """Add up the digests in each partition's window."""
    own, state = calendar.partitioning(grain), lake.table(window.name)
    published, their_grain = state.published, state.header.grain
    if window.read.window == "as_known":
        hours = published[WHOLE].known_hours if WHOLE in published else ()
        starts = [start for start, _ in hours]
        known = [0, *accumulate(int(digest, 16) for _, digest in hours)]
        ends = timeline_ends(window, grain, lake, calendar).items()
        return ((key, known[bisect_left(starts, end)]) for key, end in ends)
    if window.name == PARTITIONS:  # whose rows change as the calendar grows
        digests, their_grain = [hash_of(str(key)) for key in own.keys], grain
    elif window.is_plain and their_grain == grain:  # as most are
        found = state.digests(window.columns).items()
        return ((key, int(digest, 16)) for key, digest in found if key in own)
    else:
        filled = state.digests(window.columns)
        digests = [filled.get(key, "") for key in calendar.partitioning(their_grain).keys]
    totals = [0, *accumulate(int(digest or "0", 16) for digest in digests)]
    positions = window.positions(grain, their_grain, calendar).items()
    return (
        (key, sum(totals[run.stop] - totals[run.start] for run in runs)) for key, runs in positions
    )


def with_current_digest(dependency: CheckDependency, lake: LakeState) -> CheckDependency:
    """Return a check's dependency with the digest that its partitions have now."""
    first, last, state = dependency.first, dependency.last, lake.table(dependency.table)
    published, skipped = state.published, state.holds if dependency.skips_held else {}
    keys = sorted(key for key in published if not (first and last) or first <= key <= last)
    digests = [(str(key), published[key].digest) for key in keys if key not in skipped]
    return replace(dependency, digest=hash_of(digests))
