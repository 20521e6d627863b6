"""The lineage of a whole project."""

from lakehouse.engine.compile.lineage.origin import Column, Origin
from lakehouse.engine.compile.lineage.origins import Tables, origins
from lakehouse.lineage.columns.graph import Graph


def project_graph(tables: Tables) -> Graph:
    """Return the lineage of all of a project's tables."""
    columns: dict[Column, Origin] = {}
    reads = {}
    for name, table in tables.items():
        own = origins(table, tables) or dict.fromkeys(table.columns, Origin())
        columns |= {Column(name, column): origin for column, origin in own.items()}
        reads[name] = tuple(read.name for read in table.reads)
    return Graph(columns, reads)
