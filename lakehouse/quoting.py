"""The one way in which names and text reach SQL, Markdown and terminals."""

from collections.abc import Iterable


def identifier(name: str) -> str:
    """Quote a name for SQL."""
    return '"' + name.replace('"', '""') + '"'


def qualified(table: str) -> str:
    """Quote each part of a dotted name for SQL."""
    return ".".join(map(identifier, table.split(".")))


def literal(text: str) -> str:
    """Quote text as a SQL string."""
    return "'" + text.replace("'", "''") + "'"


def literal_list(texts: Iterable[str]) -> str:
    """Quote texts as a DuckDB list of strings."""
    return f"[{', '.join(map(literal, texts))}]"


def markdown_code(text: str) -> str:
    """Return text as a Markdown code span, in which no link, image or markup takes effect."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def printable(text: object) -> str:
    """Return text on one line, with any character that could steer a terminal escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
