"""Reading a project's files as text, and YAML as nodes that know their line.

Values stay text until their setting's type is known, so `NO` is a country and `16:00` is a time.
"""

from pathlib import Path

import yaml

from lakehouse.errors import DeclarationError, FileLine

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class MisfitError(Exception):
    """Some YAML that is not what its setting takes."""

    def __init__(self, node: yaml.Node | None, problem: str) -> None:
        super().__init__(problem)
        self.line: int = node.start_mark.line + 1 if node else 1


def read_text(subject: str, path: Path, content: bytes) -> str:
    """Return a file's text. `subject` is what an error is about."""
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        place = FileLine(str(path), content.count(b"\n", 0, error.start) + 1)
        problem = f"{path.name} is not UTF-8. Save it in that encoding."
        raise DeclarationError(subject, problem).at(place) from None


def read_yaml(subject: str, path: Path, content: bytes) -> yaml.Node | None:
    """Return a file's one document, or None if it has only comments."""
    try:
        node: yaml.Node | None = yaml.compose(read_text(subject, path, content), _LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        has_tab = b"\t" in b"".join(content.splitlines()[line - 1 : line])
        fix = "Indent with spaces." if has_tab else "Check its indentation and its quotes."
        cause = getattr(error, "problem", None) or getattr(error, "reason", error)
        fault = DeclarationError(subject, f"{path.name} is not valid YAML: {cause}. {fix}")
        raise fault.at(FileLine(str(path), line)) from None
    return node


def is_plain(node: yaml.Node, *words: str) -> bool:
    """Return whether a node is a value with no quotes, and one of these if any are given."""
    is_bare = isinstance(node, yaml.ScalarNode) and not node.style
    return is_bare and (not words or node.value.lower() in words)


def is_blank(node: yaml.Node) -> bool:
    """Return whether nothing at all is written where a value belongs."""
    return is_plain(node, "")


def is_null(node: yaml.Node) -> bool:
    return is_plain(node, "~", "null", "none")


def pairs_of(node: yaml.MappingNode) -> list[tuple[yaml.Node, yaml.Node]]:
    """Return a mapping's keys and values, after any that `<<` merges in and it does not repeat."""
    merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    own = {}
    for key, value in node.value:
        others = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if is_plain(key, "<<") and all(isinstance(each, yaml.MappingNode) for each in others):
            for other in reversed(others):  # the first one wins
                merged |= {str(name.value): (name, given) for name, given in pairs_of(other)}
        elif str(key.value) in own:
            raise MisfitError(key, f"{key.value} is given twice. Remove one.")
        else:
            own[str(key.value)] = key, value
    return list((merged | own).values())
