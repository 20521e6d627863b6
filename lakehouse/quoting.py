"""The one way in which names and text reach SQL and Markdown."""

import re
from collections.abc import Iterable


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualified(table: str) -> str:
    return ".".join(map(identifier, table.split(".")))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literal_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def markdown(text: object) -> str:
    """Text that shows as itself, on one line, anywhere in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|#~&!:@])", r"\\\1", " ".join(str(text).split()))
