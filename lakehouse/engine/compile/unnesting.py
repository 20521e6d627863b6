"""Giving a row to a delivered group whose list is empty, so that it replaces its earlier rows."""

from collections.abc import Callable, Sequence

from lakehouse.engine.compile.query import EMPTIED, ROW
from lakehouse.quoting import identifier

Span = tuple[int, int]


def with_no_empty_list(sql: str, values: Sequence[Span], works: Callable[[str], bool]) -> str:
    """Return a query in which each list that it unnests has a null in place of no items.

    Some of the values may be structs. `works` tells, since DuckDB refuses those.
    """
    lists: list[Span] = []
    for value in values:
        lists += [value] if works(_padded(sql, [*lists, value])) else []
    return _padded(sql, lists)


def with_emptied_groups(sql: str, padded: str, group: Sequence[str]) -> str:
    """Return a query's rows, and a marked one for each group that only the padded query gives."""
    columns = list(map(identifier, group))
    return f"""
        WITH _unnested AS MATERIALIZED ({sql}\n)
        SELECT *, false AS {EMPTIED} FROM _unnested
        UNION ALL
        SELECT DISTINCT *, true
        FROM ({padded}\n) ANTI JOIN _unnested USING ({", ".join([*ROW, *columns])})
        WHERE {" AND ".join(f"{column} IS NOT NULL" for column in columns)}
    """


def _padded(sql: str, lists: Sequence[Span]) -> str:
    marks = [(start, "coalesce(nullif(") for start, _ in lists]
    marks += [(end, "\n, []), [NULL])") for _, end in lists]
    for place, text in sorted(marks, reverse=True):
        sql = sql[:place] + text + sql[place:]
    return sql
