"""DuckDB's own syntax trees, as JSON: reading SQL into one, walking it, and writing it back."""

from collections.abc import Iterator
from typing import Any

import msgspec

from lakehouse.engine.compile.empty_tables import EmptyTables
from lakehouse.engine.compile.windows.expressions import Node
from lakehouse.quoting import literal


def to_tree(sql: str, db: EmptyTables) -> Node:
    """Parse some SQL. The tree has its `statements`, or else an `error`."""
    text = db.text(f"SELECT json_serialize_sql({literal(sql)}, skip_null := true)", {})
    tree: Node = msgspec.json.decode(text)
    return tree


def to_sql(tree: Node, db: EmptyTables) -> str:
    """Write a tree's statements as SQL."""
    text = msgspec.json.encode(tree).decode()
    return db.text(f"SELECT json_deserialize_sql({literal(text)})", {})


def walk(node: Any, stop: tuple[str, ...] = ()) -> Iterator[Node]:
    """Yield a tree's nodes from the top down, without those of some types and all below them."""
    waiting = [node]
    while waiting:
        if type(node := waiting.pop()) is list:
            waiting += reversed(node)
        elif type(node) is dict and node.get("type") not in stop:
            yield node
            waiting += reversed(node.values())
