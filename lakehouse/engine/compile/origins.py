"""Carrying each delivered row's `_delivery` and `_line` through a query on a source.

Only the lists of columns are added to, since sqlglot does not write every function back unchanged.
"""

from collections.abc import Iterator, Mapping
from typing import cast

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope
from sqlglot.tokenizer_core import Token, TokenType

from lakehouse.engine.compile.hours import DEPTH_CHANGE
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.source_shape import carries_rows, carrying_selects

_AFTER_COLUMNS = {
    *(TokenType.FROM, TokenType.WHERE, TokenType.GROUP_BY, TokenType.HAVING, TokenType.WINDOW),
    *(TokenType.QUALIFY, TokenType.ORDER_BY, TokenType.LIMIT, TokenType.SEMICOLON),
    *(TokenType.UNION, TokenType.EXCEPT, TokenType.INTERSECT),
}
_BEFORE_A_NAME = {TokenType.ALIAS, TokenType.DOT, TokenType.DISTINCT}  # or IS DISTINCT FROM


def carry_origins(sql: str) -> str:
    """Add `_delivery` and `_line` to each SELECT between a source and the result."""
    ends = list(_ends_of_columns(sqlglot.tokenize(sql, "duckdb")))
    # The syntax tree has no positions, so each SELECT is first given a column that has its own.
    tree = sqlglot.parse_one(_inserted(sql, {end: f", _at_{end}" for end in ends}), "duckdb")
    added = {}
    for scope in carrying_selects(tree):
        if not (scope.is_subquery or _selects_all(scope)):
            names = cast(exp.Select, scope.expression).named_selects
            end = int(names[-1].removeprefix("_at_"))
            added[end] = "".join(f", {name}" for name in ROW if name not in names)
    return _inserted(sql, added)


def _selects_all(scope: Scope) -> bool:
    """Return whether a SELECT has a `*` over a source's rows, not a struct's or a lookup's."""
    own = {n.lower() for n, (_, each) in scope.selected_sources.items() if carries_rows(each)}
    stars = (item for item in scope.expression.expressions if item.is_star)
    return any(
        isinstance(star, exp.Star) or (isinstance(star, exp.Column) and star.table.lower() in own)
        for star in stars
    )


def _ends_of_columns(tokens: list[Token]) -> Iterator[int]:
    """Yield the place in the text just after each SELECT's last column."""
    for start in (n for n, token in enumerate(tokens) if token.token_type == TokenType.SELECT):
        depth, last, before = 0, tokens[start], tokens[start]
        for token in tokens[start + 1 :]:
            depth += DEPTH_CHANGE.get(token.token_type, 0)
            is_clause = (
                token.token_type in _AFTER_COLUMNS and before.token_type not in _BEFORE_A_NAME
            )
            is_clause &= (before.token_type, token.token_type) != (TokenType.STAR, TokenType.EXCEPT)
            if depth < 0 or (is_clause and not depth):
                break
            if token.token_type != TokenType.COMMA:  # a list may end with one
                last = token
            before = token
        yield last.end + 1


def _inserted(sql: str, texts: Mapping[int, str]) -> str:
    for place in sorted(texts, reverse=True):
        sql = sql[:place] + texts[place] + sql[place:]
    return sql
