"""Which of a source's deliveries stand, and in what order."""

from collections import Counter
from collections.abc import Iterable

from lakehouse.errors import UsageError, suggest
from lakehouse.sources.arrival import tie_breaker
from lakehouse.storage.records import Delivery
from lakehouse.storage.release import Release
from lakehouse.tables.names import short_name


def in_order(deliveries: Iterable[Delivery]) -> list[Delivery]:
    deliveries = list(deliveries)
    at_once = Counter(delivery.arrived_at for delivery in deliveries)
    return sorted(
        deliveries,
        key=lambda d: (d.arrived_at, at_once[d.arrived_at] > 1 and tie_breaker(d.name), d.revision),
    )


def latest_revisions(deliveries: Iterable[Delivery]) -> dict[str, Delivery]:
    return {d.name: d for d in sorted(deliveries, key=lambda delivery: delivery.revision)}


def usable(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """In order. One that cannot be read, or was withdrawn, replaces nothing."""
    return in_order(d for d in deliveries if not d.error and not d.withdrawn)


def counting(deliveries: Iterable[Delivery], *, is_keyed: bool) -> set[str]:
    """The latest usable bytes under each name. With no key, equal deliveries count once."""
    current = in_order(latest_revisions(usable(deliveries)).values())
    if is_keyed:
        return {delivery.key for delivery in current}
    return set({(d.sha256, d.folder_values): d.key for d in reversed(current)}.values())


def unreadable(deliveries: Iterable[Delivery]) -> dict[str, str]:
    """The reason for each name whose latest bytes cannot be read, and still stand."""
    latest = latest_revisions(deliveries)
    return {name: d.error for name, d in latest.items() if d.error and not d.withdrawn}


def find_deliveries(release: Release, wanted: str) -> list[tuple[str, Delivery]]:
    """By its name, perhaps after its source's, and perhaps with `#revision`."""
    known: dict[str, list[tuple[str, Delivery]]] = {}
    for source in release.manifest.tables:
        for d in release.table(source).deliveries.values():
            for prefix in ("", f"{source}/", f"{short_name(source)}/"):
                for name in (d.name, f"{d.name}#{d.revision}"):
                    known.setdefault(prefix + name, []).append((source, d))
    if wanted not in known:
        names = [n for n in known if n.startswith("bronze.") == ("/" in wanted) and "#" not in n]
        raise UsageError(f"There is no delivery {wanted}. {suggest(wanted, names)}")
    if len(sources := sorted({source for source, _ in known[wanted]})) > 1:
        raise UsageError(
            f"Several sources have a delivery {wanted}. Write {sources[0]}/{wanted}, or the like."
        )
    return known[wanted]
