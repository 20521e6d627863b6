"""Table names: `layer.name`, safe as a folder, a SQL name and a Dagster key."""

import re
from collections.abc import Sequence

from lakehouse.errors import DeclarationError

INDICATORS = "indicator"  # the layer that they are in
_SHORT = "[a-z][a-z0-9_]*"


def check_name(name: str, layers: Sequence[str]) -> None:
    """Raise DeclarationError unless a name is valid, and is in one of these layers."""
    if not re.fullmatch(rf"({'|'.join(layers)})\.{_SHORT}", str(name)):
        forms = " or ".join(f"'{layer}.my_name'" for layer in layers)
        problem = f"name it like {forms}, in lower-case letters, digits and underscores."
        raise DeclarationError(str(name), problem, value=name)


def check_former_name(name: str, former: str | None) -> None:
    """Raise DeclarationError unless a table could have had this other name."""
    layers = "silver|gold" if layer_of(name) in ("silver", "gold") else layer_of(name)
    if former == name or not (
        former is None or re.fullmatch(rf"({layers})\.{_SHORT}", str(former))
    ):
        problem = f"renamed_from={former!r} is not another {layers.replace('|', ' or ')} table's"
        raise DeclarationError(name, f"{problem} name, like '{layer_of(name)}.old'.", value=former)


def layer_of(table: str) -> str:
    return table.partition(".")[0]


def short_name(table: str) -> str:
    return table.partition(".")[2]


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple. A set is sorted, since its order varies by process."""
    if isinstance(names, set | frozenset):
        return tuple(sorted(names))
    return (names,) if isinstance(names, str) else tuple(names)
