"""Lineage as a tree of text, or as a Mermaid chart."""

from collections.abc import Callable, Iterable, Iterator

from lakehouse.lineage.columns.graph import FEEDS, Dependencies, Graph
from lakehouse.lineage.columns.origin import Column, Origin

Branches = Callable[[str], Iterable[str]]


def column_tree(graph: Graph, reach: Dependencies) -> Iterator[str]:
    """What feeds the value is the tree. What only steers is listed under it."""
    downstream, columns = reach.direction == "downstream", {str(c): c for c in graph.columns}

    def branches(name: str) -> list[str]:
        feeding = (edge for edge in reach.edges if edge.roles == (FEEDS,))
        pairs = ((str(edge.source), str(edge.target)) for edge in feeding)
        return [b if downstream else a for a, b in pairs if name == (a if downstream else b)]

    def label(name: str) -> str:
        origin = graph.columns.get(columns.get(name, Column("", "")), Origin())
        return (
            f"{name} (its origin is not fully known)" if origin.unknown and not downstream else name
        )

    yield from tree(reach.column, branches, label)
    if reach.filters:
        yield ""
        yield "Only through filters, joins and groups:"
        for name in reach.filters:
            own = (e for e in reach.edges if str(e.target if downstream else e.source) == name)
            roles = sorted({role for edge in own for role in edge.roles} - {FEEDS})
            yield f"  {label(name)}" + (f" ({', '.join(roles)})" if roles else "")
    if downstream and reach.unknown:
        yield ""
        yield "Unknown, so these may depend on it too:"
        yield from (f"  {name}" for name in reach.unknown)


def tree(
    name: str, branches: Branches, label: Callable[[str], str] = str, above: tuple[str, ...] = ()
) -> Iterator[str]:
    yield label(name)
    children = [] if name in above else list(branches(name))
    for position, child in enumerate(children, start=1):
        first, rest = ("└─ ", "   ") if position == len(children) else ("├─ ", "│  ")
        for number, line in enumerate(tree(child, branches, label, (*above, name))):
            yield (rest if number else first) + line


def mermaid(
    start: str, edges: Iterable[tuple[str, str, tuple[str, ...]]], unknown: Iterable[str] = ()
) -> Iterator[str]:
    """Each edge is a source, a target, and its roles."""
    edges, unknown = list(edges), list(unknown)
    names = dict.fromkeys([start, *(name for edge in edges for name in edge[:2]), *unknown])
    ids = {name: f"n{number}" for number, name in enumerate(names)}
    yield "flowchart LR"
    for name, id_ in ids.items():
        text = "".join(c if c.isalnum() or c in "._ " else f"#{ord(c)};" for c in name)
        yield f'    {id_}["{text}{" (unknown origin)" * (name in unknown)}"]'
    for source, target, roles in edges:
        arrow = "-->" if roles == (FEEDS,) else f"-. {', '.join(roles)} .->"
        yield f"    {ids[source]} {arrow} {ids[target]}"
