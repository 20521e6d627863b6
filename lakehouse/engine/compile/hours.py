"""Making date_trunc keep a repeated hour apart. DuckDB's own merges the two.

Only the calls' text is replaced, since sqlglot does not write every other function back unchanged.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

import sqlglot
from sqlglot.tokenizer_core import Token, TokenType

_PAST = {"hour": "minute({0}) * 60000000 + microsecond({0})", "minute": "microsecond({0})"}
# Any date_trunc but one that is plainly to a day or more, which most are.
_MAY_TRUNCATE = re.compile(r"(?i)trunc(?!\('(day|week|month|quarter|year)',)")
DEPTH_CHANGE = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


def truncate_instants(sql: str) -> str:
    """Return SQL in which each date_trunc to the hour or minute subtracts the time past it."""
    for unit, tokens in _calls(sql):
        if unit in _PAST:
            depths = list(accumulate(DEPTH_CHANGE.get(token.token_type, 0) for token in tokens))
            name, comma, close = tokens[0], tokens[3], tokens[depths.index(0, 1)]
            time = f"({sql[comma.end + 1 : close.start]})"
            exact = f"({time} - to_microseconds({_PAST[unit].format(time)}))"
            return sql[: name.start] + truncate_instants(exact + sql[close.end + 1 :])
    return sql


def has_written_units(sql: str) -> bool:
    """Return whether every date_trunc has its unit written out, so that none escapes rewriting."""
    return all(unit for unit, _ in _calls(sql))


def _calls(sql: str) -> Iterator[tuple[str | None, list[Token]]]:
    """Yield each date_trunc's unit, if it is written out, and the tokens from its name on."""
    tokens = sqlglot.tokenize(sql, "duckdb") if _MAY_TRUNCATE.search(sql) else []
    for n, token in enumerate(tokens):
        kinds = [each.token_type for each in tokens[n + 1 : n + 4]]
        if token.text.lower() in ("date_trunc", "datetrunc") and TokenType.L_PAREN in kinds[:1]:
            is_written = kinds[1:] == [TokenType.STRING, TokenType.COMMA]
            is_plain = is_written and tokens[n - 1].token_type != TokenType.DOT
            yield tokens[n + 2].text.lower().removesuffix("s") if is_plain else None, tokens[n:]
