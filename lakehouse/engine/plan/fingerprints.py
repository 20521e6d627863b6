"""The hash of each partition's inputs. Its form is part of the lake's format.

A partition that has no input is left out, which stands for the empty hash.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate

from msgspec.structs import replace

from lakehouse.engine.state.deliveries import deliveries_by_day, delivery_faults
from lakehouse.engine.state.transaction import LakeState
from lakehouse.hashing import hash_of
from lakehouse.sources.deliveries import usable
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import CheckDependency
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.inputs import Input
from lakehouse.tables.partitioning import WHOLE, Grain, Partitioning, PartitionKey, Period

InputHashes = dict[PartitionKey, str]


def delivery_hashes(state: TableState) -> InputHashes:
    """Hash the deliveries that are filed under each day of a source."""
    return {
        day: hash_of([(d.key, d.sha256, d.code, d.withdrawn) for d in deliveries])
        for day, deliveries in deliveries_by_day(state).items()
    }


def ledger_hashes(state: TableState, source: TableState) -> InputHashes:
    """Hash the delivered rows that count in each partition of a merged table."""
    return _with_faults({k: m.basis for k, m in state.merged.items() if m.basis}, state, source)


def history_hashes(state: TableState, source: TableState) -> InputHashes:
    """Hash all usable deliveries, since a change that has lost may be what was known once."""
    deliveries = usable(source.deliveries.values())
    in_ledger = {key for key, entry in state.entries.items() if not entry.skipped}
    entered = [(d.key, d.sha256) for d in deliveries if d.key in in_ledger]
    return _with_faults({WHOLE: hash_of(entered)} if entered else {}, state, source)


def _with_faults(hashes: InputHashes, state: TableState, source: TableState) -> InputHashes:
    for key, faults in delivery_faults(state, source).items():
        form = "Suspect(delivery={!r}, unplaced_share={!r}, fault={!r})"  # as format 1 fixed it
        texts = [form.format(f.delivery, f.unplaced_share, f.problem) for f in faults]
        hashes[key] = hash_of(hashes.get(key), texts)
    return hashes


def window_hashes(
    reads: Sequence[Input], grain: Grain | None, lake: LakeState, calendar: Calendar
) -> InputHashes:
    """Hash the input rows in each partition's windows, as one number for each input."""
    partitioning = calendar.partitioning(grain)
    columns = [_hash_window(read, partitioning, lake.table(read.name), calendar) for read in reads]
    return {key: ",".join(each.get(key, "") for each in columns) for key in set().union(*columns)}


def with_current_digest(dependency: CheckDependency, lake: LakeState) -> CheckDependency:
    """Return a check's dependency with the digest that its partitions have now."""
    first, last, published = (
        dependency.first,
        dependency.last,
        lake.table(dependency.table).published,
    )
    keys = sorted(key for key in published if not (first and last) or first <= key <= last)
    return replace(dependency, digest=hash_of([(str(key), published[key].digest) for key in keys]))


def _hash_window(
    read: Input, own: Partitioning, state: TableState, calendar: Calendar
) -> InputHashes:
    if read.window == "same" and calendar.partitioning(state.header.grain) is own:  # as most are
        published = state.published.items()
        sums = ((key, int(v.digest, 16)) for key, v in published if v.digest and key in own)
    else:
        sum_over = _running_sum(read, state, calendar)
        sums = ((key, sum_over(read.period(own.period(key), calendar))) for key in own.keys)
    return {key: f"{total % 2**96:x}" for key, total in sums if total}


def _running_sum(read: Input, state: TableState, calendar: Calendar) -> Callable[[Period], int]:
    """Return a function that adds up an input's digests in any period.

    An empty partition and a missing one both add nothing, since a query cannot tell them apart.
    """
    published = state.published
    if read.window == "as_known":
        hours = published[WHOLE].known_hours if WHOLE in published else ()
        starts = [start for start, _ in hours]
        known = [0, *accumulate(int(digest, 16) for _, digest in hours)]
        return lambda period: known[bisect_left(starts, period.end)]
    partitioning = calendar.partitioning(state.header.grain)
    digests = (published[key].digest if key in published else "" for key in partitioning.keys)
    totals = [0, *accumulate(int(digest or "0", 16) for digest in digests)]
    return lambda period: totals[(span := partitioning.span(period)).stop] - totals[span.start]
