"""Rewriting dbt's SQL to read only our tables. All else stays as it was typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from lakehouse.errors import one_line
from lakehouse.quoting import identifier, qualified

_READER = re.compile(r"(?i)read_\w+|\w+_scan|st_read")
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_QUOTED = (TokenType.STRING, TokenType.IDENTIFIER)
_KEYWORDS = ("current_date", "current_timestamp", "current_time", "localtime", "localtimestamp")
# Each way to read the clock: which of its tables stands for it, and as what type.
_CLOCK = {
    **dict.fromkeys(["current_date", "today"], ("today", "DATE")),
    **dict.fromkeys(["current_timestamp", "now", "get_current_timestamp"], ("now", "TIMESTAMPTZ")),
    "transaction_timestamp": ("now", "TIMESTAMPTZ"),
    **dict.fromkeys(["localtimestamp", "current_localtimestamp"], ("now", "TIMESTAMP")),
    **dict.fromkeys(["localtime", "current_localtime"], ("now", "TIMESTAMP::TIME")),
}


class UnsupportedError(Exception):
    """Something in a node that cannot be honoured. The message says what to do."""


class Catalog(Protocol):
    """Gives the table that stands for whatever some SQL reads, or raises UnsupportedError."""

    def relation(self, parts: Sequence[str]) -> str: ...

    def reader(self, sql: str) -> str: ...

    def clock(self, kind: str) -> str: ...

    def rows_of(self, table: str) -> str:
        """Return what follows FROM to read a table."""


@dataclass(frozen=True)
class Rewritten:
    sql: str
    inputs: list[str]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str
    table: str = ""


def rewrite(sql: str, catalog: Catalog) -> Rewritten:
    """Put a table in the place of each relation, file and clock that a query reads."""
    inputs: list[str] = []
    sql = sql.rstrip().removesuffix(";")
    try:
        # Files go first, since sqlglot cannot parse every reader's options.
        for find in (_readers_and_clocks, _relations):
            edits = sorted(find(sql, catalog, inputs))
            inputs += [edit.table for edit in edits if edit.table]
            for edit in reversed(edits):
                sql = sql[: edit.start] + edit.text + sql[edit.end :]
    except SqlglotError as error:
        raise UnsupportedError(f"its SQL does not parse: {one_line(error)}") from None
    return Rewritten(sql, list(dict.fromkeys(inputs)))


def _readers_and_clocks(sql: str, catalog: Catalog, _: Sequence[str]) -> Iterator[_Edit]:
    tokens = sqlglot.tokenize(sql, "duckdb")
    resume = 0  # past the arguments of the last reader
    for n, token in enumerate(tokens):
        word = token.text.lower()
        before = tokens[n - 1].token_type if n else None
        if n < resume or token.token_type in _QUOTED or before in (TokenType.DOT, TokenType.ALIAS):
            continue
        last = _closing(tokens, n + 1)
        end = tokens[last].end + 1
        if last > n and _READER.fullmatch(word):
            table = catalog.reader(sql[token.start : end])
            resume = last
            yield _Edit(token.start, end, catalog.rows_of(table), table)
        elif word in _CLOCK and (last == n + 2 or (last == n and word in _KEYWORDS)):
            kind, cast = _CLOCK[word]
            table = catalog.clock(kind)
            yield _Edit(token.start, end, f"(SELECT value::{cast} FROM {qualified(table)})", table)


def _closing(tokens: Sequence[Token], start: int) -> int:
    """Return where the bracket at `start` closes. If there is none, return the place before."""
    depth = 0
    for n in range(start, len(tokens)):
        depth += _DEPTH.get(tokens[n].token_type, 0)
        if depth <= 0:
            return n if n > start else start - 1
    return start - 1


def _relations(sql: str, catalog: Catalog, ours: Sequence[str]) -> Iterator[_Edit]:
    tree = sqlglot.parse_one(sql, "duckdb")
    written: set[tuple[str, ...]] = set()  # the names that are replaced, which columns may repeat
    if not isinstance(tree, exp.Query):
        raise UnsupportedError("its SQL is not one SELECT. Put it inside one.")
    local = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    for node in tree.find_all(exp.Table):
        parts = [part.name for part in node.parts]
        if not parts or not all(isinstance(part, exp.Identifier) for part in node.parts):
            continue
        start, end = node.parts[0].meta["start"], node.parts[-1].meta["end"] + 1
        if ".".join(parts) in ours and sql[start:end] == qualified(".".join(parts)):
            continue
        if sql[start] == "'":
            table = catalog.reader(sql[start:end])
            alias = re.split(r"[/\\]", parts[0])[-1].split(".")[0]
        elif len(parts) > 1 or parts[0].lower() not in local:
            table, alias = catalog.relation(parts), parts[-1]
            written.add(tuple(part.lower() for part in parts))
        else:
            continue
        rows = catalog.rows_of(table)
        is_named = node.alias or node.args.get("pivots") or rows.endswith(f'."{alias.lower()}"')
        yield _Edit(start, end, rows + ("" if is_named else f" AS {identifier(alias)}"), table)
    for column in tree.find_all(exp.Column):
        prefix = column.parts[:-1]
        if len(prefix) > 1 and tuple(part.name.lower() for part in prefix) in written:
            yield _Edit(prefix[0].meta["start"], prefix[-1].meta["start"], "")
