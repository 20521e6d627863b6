"""Lineage as a tree of text, or as a Mermaid chart."""

from collections.abc import Callable, Iterable, Iterator

from lakehouse.lineage.columns.graph import FEEDS, Dependencies, Graph

Branches = Callable[[str], Iterable[str]]


def column_tree(graph: Graph, reach: Dependencies) -> Iterator[str]:
    """Yield a tree of the columns that feed a value, then a list of those that only choose rows."""
    downstream = reach.direction == "downstream"
    feeding = [edge for edge in reach.edges if edge.roles == (FEEDS,)]
    unknown = {str(c) for c, origin in graph.columns.items() if origin.unknown and not downstream}

    def branches(name: str) -> list[str]:
        return [str(e.end(downstream)) for e in feeding if str(e.end(not downstream)) == name]

    def label(name: str) -> str:
        return f"{name} (its origin is not fully known)" if name in unknown else name

    yield from tree(reach.column, branches, label)
    if reach.filters:
        yield ""
        yield "Only through filters, joins and groups:"
        for name in reach.filters:
            own = (edge for edge in reach.edges if str(edge.end(downstream)) == name)
            roles = sorted({role for edge in own for role in edge.roles} - {FEEDS})
            yield f"  {label(name)}" + (f" ({', '.join(roles)})" if roles else "")
    if downstream and reach.unknown:
        yield ""
        yield "Unknown, so these may depend on it too:"
        yield from (f"  {name}" for name in reach.unknown)


def tree(
    name: str, branches: Branches, label: Callable[[str], str] = str, above: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield the lines of a text tree. `above` holds a node's ancestors, so that a cycle ends."""
    yield label(name)
    children = [] if name in above else list(branches(name))
    for position, child in enumerate(children, start=1):
        first, rest = ("└─ ", "   ") if position == len(children) else ("├─ ", "│  ")
        for number, line in enumerate(tree(child, branches, label, (*above, name))):
            yield (rest if number else first) + line


def mermaid(
    start: str, edges: Iterable[tuple[str, str, tuple[str, ...]]], unknown: Iterable[str] = ()
) -> Iterator[str]:
    """Yield the lines of a Mermaid flowchart. Each edge is a source, a target and its roles."""
    edges, unknown = list(edges), list(unknown)
    names = dict.fromkeys([start, *(name for edge in edges for name in edge[:2]), *unknown])
    ids = {name: f"n{number}" for number, name in enumerate(names)}
    yield "flowchart LR"
    for name, id_ in ids.items():
        text = "".join(c if c.isalnum() or c in "._ " else f"#{ord(c)};" for c in name)
        if name in unknown:
            text += " (unknown origin)"
        yield f'    {id_}["{text}"]'
    for source, target, roles in edges:
        arrow = "-->" if roles == (FEEDS,) else f"-. {', '.join(roles)} .->"
        yield f"    {ids[source]} {arrow} {ids[target]}"
