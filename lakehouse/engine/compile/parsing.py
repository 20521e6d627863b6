"""Parsing a table's SQL. sqlglot is slow to import, so import this module only to call it."""

from collections.abc import Sequence
from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import Token

from lakehouse.engine.compile.hours import has_written_units, truncate_instants
from lakehouse.engine.compile.origins import carry_origins
from lakehouse.engine.compile.query import ROW
from lakehouse.engine.compile.source_shape import spans_lines, unnesting
from lakehouse.engine.compile.sql_checks import check_sql, full_name
from lakehouse.engine.compile.syntax import Copies, DeclaredSql, Mention, Outline, Role, Syntax
from lakehouse.errors import DeclarationError, one_line
from lakehouse.tables.windows import PARTITIONS

_ORIGIN = {"_delivery", "_arrived_at"}
_UNNAMED_COLUMNS = (exp.Star, exp.Columns, exp.PositionalColumn, exp.Pivot)


def read_syntax(sql: DeclaredSql) -> Syntax:
    """Parse and check a table's SQL. Raises DeclarationError."""
    text, (tree, tokens) = sql.text, parse(sql.name, sql.text)
    check_sql(sql, tree)
    tokens = [token for token in tokens if text[token.start] != ";"]
    statement = _statement(text, tokens)
    analysed = carry_origins(statement) if sql.reads_source else statement
    return Syntax(
        code=_code(text, tokens),
        analysed=analysed,
        runnable=truncate_instants(analysed),
        params=[node.name for node in tree.find_all(exp.Placeholder)],
        reads_partitions=any(full_name(t) == PARTITIONS for t in tree.find_all(exp.Table)),
        keeps_hours_apart=has_written_units(analysed),
        keeps_together=_keeps_together(tree),
        may_repeat_rows=not sql.reads_source or _may_repeat_rows(tree),
        may_read_origin=not sql.reads_source or _may_read_origin(tree),
        copies=_copies(tree) if sql.reads_source else None,
        spans_lines=sql.reads_source and spans_lines(tree),
        unnests=unnesting(tree) if sql.reads_source else "no",
    )


def read_outline(table: str, text: str) -> Outline:
    """Parse some SQL, and find the tables that it names. Raises DeclarationError."""
    tree, tokens = parse(table, text)
    local, found = {PARTITIONS, *(cte.alias.lower() for cte in tree.find_all(exp.CTE))}, []

    def note(parts: Sequence[exp.Expr], role: Role) -> None:
        name = ".".join(part.name for part in parts).lower()
        if parts and all(isinstance(part, exp.Identifier) for part in parts) and name not in local:
            found.append(Mention(name, parts[0].meta["start"], parts[-1].meta["end"] + 1, role))

    for node in tree.find_all(exp.Table):
        note(node.parts, "aliased table" if node.alias else "table")
    for column in tree.find_all(exp.Column):
        if len(column.parts) > 2:
            note(column.parts[:2], "qualifier")
    return Outline(_statement(text, tokens), sorted(found, key=lambda each: each.start))


def _statement(text: str, tokens: Sequence[Token]) -> str:
    """Cut off what follows the last word, since a comment there could hide a bracket."""
    return text[: max(token.end for token in tokens if text[token.start] != ";") + 1]


def placeholders(text: str) -> list[tuple[str, int, int]]:
    """Return each `$name` in some SQL, with where it starts and ends."""
    pairs = pairwise(sqlglot.tokenize(text, "duckdb"))
    return [(b.text, a.start, b.end + 1) for a, b in pairs if text[a.start : a.end + 1] == "$"]


def as_it_runs(text: str) -> exp.Expr:
    """Parse a table's SQL, with the rewrites that the engine makes before it runs."""
    return parse("", truncate_instants(text))[0]


def parse(table: str, text: str) -> tuple[exp.Query, list[Token]]:
    """Return a SELECT's syntax tree and tokens. Raises DeclarationError for any other text."""
    dialect = sqlglot.Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(text)
        parsed = dialect.parser().parse(tokens, text)
    except SqlglotError as error:
        detail = one_line(error)
        if isinstance(error, ParseError) and error.errors:
            at = error.errors[0]
            detail = f"line {at['line']}, near {at['highlight']!r}"
        raise DeclarationError(table, f"its SQL does not parse ({detail}). Fix it.") from None
    statements = [node for node in parsed if node and not isinstance(node, exp.Semicolon)]
    if len(statements) == 1 and isinstance(statements[0], exp.Pivot):
        raise DeclarationError(table, "its SQL must be a SELECT. Write `FROM (...)` around it.")
    if len(statements) != 1 or not isinstance(statements[0], exp.Query):
        raise DeclarationError(table, "its SQL must be one SELECT statement.")
    return statements[0], tokens


def _code(text: str, tokens: Sequence[Token]) -> str:
    """Return tokens as they were typed, so that no version of the parser can change the result."""
    words = []
    for token in tokens:
        typed = text[token.start : token.end + 1]
        is_quoted = any(quote in typed for quote in "'\"$")
        words.append(typed if is_quoted else " ".join(typed.lower().split()))
    return " ".join(words)


def _keeps_together(tree: exp.Query) -> tuple[str, ...] | None:
    """Return the source's columns that partition every window: () with no window, None if none."""
    shared: set[str] | None = None
    for window in tree.find_all(exp.Window):
        select = window.find_ancestor(exp.Select)
        read = select.args.get("from_") if select else None
        read = None if select and select.args.get("joins") else read
        is_over_source = read and isinstance(read.this, exp.Table) and read.this.db
        parts = window.args.get("partition_by") or []
        own = {p.name.lower() for p in parts if isinstance(p, exp.Column) and is_over_source}
        shared = own if shared is None else shared & own
    if shared is None:
        return ()
    return tuple(sorted(shared - {"_delivery"})) or None


def _may_repeat_rows(tree: exp.Query) -> bool:
    """Return False only if no row can give several. An unknown function may unnest."""
    multiplying = (exp.Join, exp.Lateral, exp.Explode, exp.Unnest, exp.Pivot, exp.SetOperation)
    renames = any(alias.alias.lower() in ROW for alias in tree.find_all(exp.Alias))
    return renames or tree.find(*multiplying, exp.Anonymous) is not None


def _may_read_origin(tree: exp.Query) -> bool:
    """Return False only if it reads columns by name alone, and not a delivery's name or time."""
    named = {column.name.lower() for column in tree.find_all(exp.Column)}
    return _reads_unnamed_columns(tree) or not _ORIGIN.isdisjoint(named)


def _reads_unnamed_columns(tree: exp.Query) -> bool:
    aliases = list(tree.find_all(exp.TableAlias))
    if tree.find(*_UNNAMED_COLUMNS) or any(alias.columns for alias in aliases):
        return True
    whole_rows = {node.name.lower() for node in (*aliases, *tree.find_all(exp.Table))}
    return any(column.name.lower() in whole_rows for column in tree.find_all(exp.Column))


def _copies(tree: exp.Query) -> Copies | None:
    """Return the columns that a query only copies or numbers, if `copies.py` can run it.

    That is one plain SELECT, which uses a row's origin only to group and order a window.
    """
    if len(list(tree.find_all(exp.Select))) > 1 or not isinstance(tree, exp.Select):
        return None
    names = [name.lower() for name in tree.named_selects]
    if _may_repeat_rows(tree) or _reads_unnamed_columns(tree) or len(set(names)) < len(names):
        return None
    origins = (column for column in tree.find_all(exp.Column) if column.name.lower() in ROW)
    if not all(map(_only_arranges_a_window, origins)):
        return None
    given = {each.alias_or_name: each.unalias() for each in tree.selects}
    plain = {name: each.name for name, each in given.items() if _is_bare(each)}
    numbered = {name: own for name, each in given.items() if (own := _numbered_within(each))}
    # QUALIFY drops rows after they are numbered.
    return Copies(
        plain | {name: name for name in ROW}, {} if tree.args.get("qualify") else numbered
    )


def _is_bare(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.table


def _numbered_within(node: exp.Expr) -> list[str]:
    """Return the columns of `row_number() OVER (PARTITION BY columns ORDER BY _line)`."""
    parts = node.args.get("partition_by") or []
    listed = ", ".join(part.sql("duckdb") for part in parts)
    form = f"row_number() OVER (PARTITION BY {listed} ORDER BY _line)"
    is_so = all(map(_is_bare, parts)) and node.sql("duckdb").lower() == form.lower()
    return [part.name for part in parts] if is_so else []


def _only_arranges_a_window(column: exp.Column) -> bool:
    """Return whether a column only groups or orders a window, and no RANGE frame measures it."""
    is_order = column.name.lower() == "_line" and isinstance(column.parent, exp.Ordered)
    order = column.parent.parent if is_order and column.parent else None
    if order is None:
        return column.arg_key == "partition_by"
    frames = column.root().find_all(exp.WindowSpec)
    return isinstance(order.parent, exp.Window) and all(
        str(frame.args.get("kind")).upper() == "ROWS" for frame in frames
    )
