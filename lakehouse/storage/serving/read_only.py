"""Keeping a user's query from writing anything, with DuckDB's own parser and settings."""

from itertools import pairwise

import duckdb

from lakehouse.errors import UsageError
from lakehouse.storage.io.connection import Connection

_ANALYZE = ("analyze", "analyse")
_QUERY_STARTS = ("select", "from", "with", "pivot", "unpivot", "describe", "summarize", "(")


def refuse_writes(db: Connection, sql: str) -> None:
    """Raise UsageError unless some SQL is one query, or explains one."""
    text, tokens = sql.encode(), duckdb.tokenize(sql)  # which counts in bytes
    spans = pairwise([*(start for start, _ in tokens), len(text)])
    words = [
        (start, text[start:end].strip().lower().decode())
        for (start, end), (_, kind) in zip(spans, tokens, strict=True)
        if kind != duckdb.token_type.comment
    ]
    is_alone = len(db.duckdb.extract_statements(sql)) == 1
    words = _explained(words) if is_alone else words
    inner = db.duckdb.extract_statements(text[words[0][0] :].decode()) if is_alone else []
    kinds = [statement.type.name for statement in inner]
    # A PIVOT first finds its columns, so it is several statements, whatever it is a part of.
    is_query = kinds == ["SELECT"] or (kinds == ["MULTI"] and words[0][1].startswith(_QUERY_STARTS))
    # A CTE may be a COPY, and no setting lets DuckDB read a file yet not write it.
    triples = zip(words, words[1:], words[2:], strict=False)
    copies = any(
        before in ("as", "materialized") and mark.startswith("(") and word == "copy"
        for (_, before), (_, mark), (_, word) in triples
    )
    if copies or not is_query:
        raise UsageError("`query` is read-only. Give it one SELECT statement.")


def _explained(words: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Return a statement's words without EXPLAIN and its options."""
    texts = [text for _, text in words]
    if texts[0] != "explain":
        return words
    if texts[1] == "(" and texts[2] in ("format", *_ANALYZE):
        return words[texts.index(")") + 1 :]
    return words[2:] if texts[1] in _ANALYZE and len(words) > 2 else words[1:]


def forbid_changes(db: Connection) -> None:
    """Lock a connection's settings, since a function could have it log to a file otherwise."""
    db.rows("SET lock_configuration = true")
