"""Which of a source's deliveries count, and in what order."""

from collections import Counter
from collections.abc import Iterable

from lakehouse.sources.arrival import tie_breaker
from lakehouse.storage.records import Delivery

# A log's delivery may be one message. One with fewer rows than this is judged as if it had these.
FEW = 1_000


def in_order(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Sort deliveries by arrival, then by name, then by revision."""
    deliveries = list(deliveries)
    at_once = Counter(delivery.arrived_at for delivery in deliveries)

    def place(delivery: Delivery) -> tuple[object, ...]:
        is_tied = at_once[delivery.arrived_at] > 1  # only then is the name worth parsing
        return delivery.arrived_at, tie_breaker(delivery.name) if is_tied else (), delivery.revision

    return sorted(deliveries, key=place)


def latest_revisions(deliveries: Iterable[Delivery]) -> dict[str, Delivery]:
    """Return the latest revision under each name."""
    return {d.name: d for d in sorted(deliveries, key=lambda delivery: delivery.revision)}


def usable(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Return the deliveries in order, without those that are unreadable or withdrawn."""
    return in_order(d for d in deliveries if not d.error and not d.withdrawn)


def effective(deliveries: Iterable[Delivery], *, is_keyed: bool) -> set[str]:
    """Return the keys of the deliveries whose rows count: each name's latest usable revision.

    For a table with no key, identical deliveries count once.
    """
    current = in_order(latest_revisions(usable(deliveries)).values())
    if is_keyed:
        return {delivery.key for delivery in current}
    earliest = {(d.sha256, d.folder_values): d.key for d in reversed(current)}
    return set(earliest.values())


def unreadable(deliveries: Iterable[Delivery]) -> dict[str, str]:
    """Return the error for each name whose latest revision is unreadable and not withdrawn."""
    latest = latest_revisions(deliveries)
    return {name: d.error for name, d in latest.items() if d.error and not d.withdrawn}


def mixed_currencies(deliveries: Iterable[Delivery]) -> dict[str, str]:
    """Return a fault for each delivery with another currency in a column than the first had."""
    usual: dict[str, str] = {}
    found = {}
    for delivery in in_order(d for d in deliveries if d.dialect and d.dialect.currencies):
        assert delivery.dialect is not None
        for column, own in delivery.dialect.currencies.items():
            first = usual.setdefault(column, own[0])
            if other := next((each for each in own if each != first), None):
                found[delivery.key] = (
                    f"{column} has both {first} and {other}, which cannot be added up. Give it "
                    f"currency={first!r} to quarantine the others, or declare it as str"
                )
    return found
