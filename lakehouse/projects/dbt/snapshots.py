"""A dbt snapshot as a query over every reading that was taken of its SELECT."""

from collections.abc import Mapping, Sequence

from lakehouse.projects.dbt.compilation import Node
from lakehouse.projects.dbt.rewriting import UnsupportedError
from lakehouse.quoting import identifier
from lakehouse.tables.names import as_names

TAKEN_AT, IS_ROW = "dbt_taken_at", "dbt_is_row"
_META = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")


def reading_of(sql: str) -> str:
    """Return a snapshot's rows and one more, so that a reading with none is still on record."""
    return f"(SELECT *, true AS {IS_ROW} FROM ({sql}\n) UNION ALL BY NAME SELECT false AS {IS_ROW})"


def history_of(table: str | None, types: Mapping[str, str]) -> str:
    """Return the rows that dbt's own table has, if there is one, with today's columns."""
    blank = ", ".join(f"NULL::{kind} AS {identifier(name)}" for name, kind in types.items())
    casts = ", ".join(f"{identifier(n)}::{kind} AS {identifier(n)}" for n, kind in types.items())
    rows = f"SELECT {blank} WHERE false" + (f" UNION ALL BY NAME FROM {table}" if table else "")
    return f"(SELECT {casts} FROM ({rows}))"


def snapshot_query(node: Node, history: str, readings: str, columns: Sequence[str]) -> str:
    """Return what dbt's table would hold, had `dbt snapshot` run on it at each of some readings."""
    config = node.config
    deletes = config.get("hard_deletes") or config.get("invalidate_hard_deletes") or "ignore"
    if deletes == "new_record" or config["strategy"] not in ("timestamp", "check"):
        fix = "Use the timestamp or check strategy, and ignore or invalidate hard deletes."
        raise UnsupportedError(f"its kind of snapshot is not known here. {fix}")
    keys = as_names(config["unique_key"])
    updated = config.get("updated_at") or TAKEN_AT
    if config["strategy"] == "timestamp":
        earlier = "by_life ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
        has_changed = f"_updated > max(_updated) OVER ({earlier})"
    else:
        checked = (
            map(identifier, columns) if config["check_cols"] == "all" else config["check_cols"]
        )
        has_changed = " OR ".join(f"({c}) IS DISTINCT FROM lag({c}) OVER by_life" for c in checked)
    ends = deletes != "ignore"
    life = "_reading - dense_rank() OVER (PARTITION BY _entity ORDER BY _reading)" if ends else 0
    text = " || '|' || ".join(f"coalesce(({each})::VARCHAR, '')" for each in (*keys, "_updated"))
    renamed = config.get("snapshot_meta_column_names") or {}
    names = [identifier(renamed.get(name) or name) for name in _META]
    listed = ", ".join(map(identifier, columns))
    current = config.get("dbt_valid_to_current")
    is_open = f"coalesce({names[3]} = {current or 'NULL'}, {names[3]} IS NULL)"
    return f"""
        WITH readings AS (
            SELECT {TAKEN_AT}, row_number() OVER (ORDER BY {TAKEN_AT}) AS _reading,
                lead({TAKEN_AT}) OVER (ORDER BY {TAKEN_AT}) AS _next
            FROM {readings} WHERE NOT {IS_ROW}
        ), seen AS (
            SELECT *, row({", ".join(keys)}) AS _entity FROM (
                SELECT {listed}, _reading, _next, {updated} AS _updated, NULL AS _id
                FROM {readings} JOIN readings USING ({TAKEN_AT}) WHERE {IS_ROW}
                UNION ALL
                SELECT {listed}, 0, (SELECT min({TAKEN_AT}) FROM readings), {names[2]}, {names[0]}
                FROM {history} WHERE {is_open}
            )
        ), lives AS ( -- a key that was deleted and comes back begins anew
            SELECT *, {life} AS _life FROM seen
        ), versions AS (
            SELECT *, arg_max_null(_next, _reading) OVER (PARTITION BY _entity, _life) AS _gone
            FROM lives
            WINDOW by_life AS (PARTITION BY _entity, _life ORDER BY _reading)
            QUALIFY rank() OVER by_life = 1 OR {has_changed}
        )
        SELECT {listed},
            coalesce(_id, md5({text})) AS {names[0]},
            _updated AS {names[1]}, _updated AS {names[2]},
            coalesce(
                lead(_updated) OVER (PARTITION BY _entity, _life ORDER BY _reading),
                {"cast_to_type(_gone, _updated)" if ends else "NULL"},
                {current or "NULL"}
            ) AS {names[3]}
        FROM versions
        UNION ALL
        SELECT {listed}, {", ".join(names)} FROM {history} WHERE NOT {is_open}
    """
