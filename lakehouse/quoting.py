"""The one way in which names and text reach SQL, Markdown, spreadsheets, chat and terminals."""

import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
# Where a chat service could see a mention, a channel or a link. An email address is left alone.
_ACTIVE = re.compile(
    r"(?<!\w)[@#](?=\S)|\](?=\()|:(?=//)|\bwww(?=\.)|\bmailto(?=:)"
    r"|(?<![\w@.-])[\w.-]+(?=\.(com|net|org|io|co|ly|me|app|dev|info|xyz)\b(?!@))",
    re.IGNORECASE,
)
_BRACKETS = str.maketrans("<>", "\u2039\u203a")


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


def spreadsheet_text(text: str) -> str:
    """Return a CSV cell with a leading `'` if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def chat_text(text: str) -> str:
    """Return text that looks the same in a chat, but is never a mention or a link."""
    return _ACTIVE.sub("\\g<0>\u200b", printable(text)).translate(_BRACKETS)


def printable(text: object) -> str:
    """Return text on one line, with any character that could steer a terminal escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
