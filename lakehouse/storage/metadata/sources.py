"""The sources that one table reads, seen as one.

If there are several, a delivery is named after its source too, as in `web_orders/2011-03-05.csv`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from lakehouse.caching import cached_by_identity
from lakehouse.storage.metadata.release import TableState
from lakehouse.storage.records import Delivery
from lakehouse.tables.names import short_name


class _Lake(Protocol):
    def table(self, name: str) -> TableState: ...


@dataclass(frozen=True)
class Sources:
    """Some sources in a release or a transaction. `names` may be empty."""

    lake: _Lake
    names: tuple[str, ...]

    @property
    def deliveries(self) -> Mapping[str, Delivery]:
        """All their deliveries, by the keys that the table's ledger has for them."""
        if len(self.names) == 1:
            return self.lake.table(self.names[0]).deliveries
        return _together(self.names, *(self.lake.table(name).deliveries for name in self.names))

    def prefix(self, source: str) -> str:
        """Return what the keys of one source's deliveries start with."""
        return f"{short_name(source)}/" if len(self.names) > 1 else ""

    def source_of(self, key: str) -> str:
        return next(name for name in self.names if key.startswith(self.prefix(name)))

    def origin(self, key: str) -> tuple[str, Delivery]:
        """Return a delivery's source, and the record that it has there."""
        source = self.source_of(key)
        return source, self.lake.table(source).deliveries[key.removeprefix(self.prefix(source))]


@cached_by_identity
def _together(names: tuple[str, ...], *each: Mapping[str, Delivery]) -> dict[str, Delivery]:
    pairs = ((name, d) for name, own in zip(names, each, strict=True) for d in own.values())
    return {delivery.key: delivery for delivery in (_among_others(*pair) for pair in pairs)}


def _among_others(source: str, delivery: Delivery) -> Delivery:
    """Set a delivery apart, so that neither its bytes nor its currency is compared with theirs."""
    dialect = delivery.dialect
    currencies = {f"{source}.{n}": own for n, own in dialect.currencies.items()} if dialect else {}
    return replace(
        delivery,
        name=f"{short_name(source)}/{delivery.name}",
        absorbs=tuple(f"{short_name(source)}/{key}" for key in delivery.absorbs),
        folder_values=(*delivery.folder_values, ("", source)),
        dialect=dialect and replace(dialect, currencies=currencies),
    )
