"""Table names. Ours are `layer.name`, which is safe as a folder, a SQL name and a Dagster key."""

import re
from collections.abc import Sequence

from lakehouse.errors import DeclarationError
from lakehouse.quoting import identifier

INDICATORS = "indicator"  # the layer that they are in
_SHORT = "[a-z][a-z0-9_]*"
_QUOTED_OR_BARE = re.compile(r'("(?:[^"]|"")+"|`(?:[^`]|``)+`)(?=\.|$)|([^.]+)')


def check_name(name: str, layers: Sequence[str]) -> None:
    """Raise DeclarationError unless a name is valid, and is in one of these layers."""
    if not re.fullmatch(rf"({'|'.join(layers)})\.{_SHORT}", str(name)):
        forms = " or ".join(f"'{layer}.my_name'" for layer in layers)
        problem = f"name it like {forms}, in lower-case letters, digits and underscores."
        raise DeclarationError(str(name), problem, value=name)


def check_former_name(name: str, former: str | None) -> None:
    """Raise DeclarationError unless a table could have had this other name."""
    if former is None:
        return
    layer = layer_of(name)
    layers = ("silver", "gold") if layer in ("silver", "gold") else (layer,)
    if former == name or not re.fullmatch(rf"({'|'.join(layers)})\.{_SHORT}", str(former)):
        problem = f"renamed_from={former!r} is not another {' or '.join(layers)} table's name"
        raise DeclarationError(name, f"{problem}, like '{layer}.old'.", value=former)


def layer_of(table: str) -> str:
    return table.partition(".")[0]


def short_name(table: str) -> str:
    return table.partition(".")[2]


def database_name_parts(table: str) -> list[str]:
    """Split the name of a database's table at its dots. A part may be in quotes or backticks."""
    parts = []
    for quoted, bare in _QUOTED_OR_BARE.findall(table):
        mark = quoted[:1]
        parts.append(bare or quoted[1:-1].replace(mark + mark, mark))
    return parts


def quoted_database_name(table: str) -> str:
    """Return the name of a database's table as standard SQL, with each part in quotes."""
    return ".".join(map(identifier, database_name_parts(table)))


def check_database_name(subject: str, table: object) -> None:
    """Raise DeclarationError unless a value can name a database's table."""
    if not (isinstance(table, str) and database_name_parts(table)):
        raise DeclarationError(subject, "give table as a name, like 'public.orders'.", value=table)


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple. A set is sorted, since its order varies by process."""
    if isinstance(names, set | frozenset):
        return tuple(sorted(names))
    return (names,) if isinstance(names, str) else tuple(names)
