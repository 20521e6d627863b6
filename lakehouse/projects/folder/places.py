"""Finding the line, in a table's SQL or its YAML, that an error is about."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from lakehouse.errors import DeclarationError, FileLine


@dataclass(frozen=True)
class Places:
    """The files that declare one table. It goes by the names and values that an error gives."""

    sql_file: Path | None = None
    sql: str = ""
    yaml_file: Path | None = None
    settings: Node | None = None

    @property
    def top(self) -> FileLine:
        return FileLine(str(self.sql_file or self.yaml_file), 1, narrow=self._line_for)

    def _line_for(self, error: DeclarationError) -> FileLine:
        is_about_sql = re.match(r"its (SQL|query)\b(?!.* schema)", error.problem)
        if not (is_about_sql and self.sql_file) and (line := self._setting(error)):
            return FileLine(str(self.yaml_file), line)
        return FileLine(str(self.sql_file or self.yaml_file), self._sql_line(error))

    def _setting(self, error: DeclarationError) -> int | None:
        """Return the line that has the error's value, under the settings that it names."""
        values = {str(each) for each in (error.value, error.column) if each is not None}
        words = {error.subject.lower(), *re.findall(r"\w+", error.problem)}
        named = {*re.findall(r"(\w+)=", error.problem), error.problem.partition(" ")[0]}

        def score(path: tuple[str, ...]) -> tuple[bool, bool, int, int]:
            is_named = path[-1] in named or path[-1] in words - {"columns", "a"}
            return path[-1] in values, is_named, len(words.intersection(path)), -len(path)

        entries = sorted(_entries(self.settings, ()), key=itemgetter(1))  # the first wins a tie
        if not entries:
            return None
        path, line = max(entries, key=lambda entry: score(entry[0]))
        has_value, is_named, *_ = score(path)
        return line if has_value or is_named else None

    def _sql_line(self, error: DeclarationError) -> int:
        if at := re.search(r"does not parse \(line (\d+)", error.problem):
            return int(at[1])
        quoted = re.findall(r'with name "?(\w+)|"([^"]+)"|\b(\w+)\(', error.problem)
        lines = re.sub(r"--.*", "", self.sql).split("\n")
        for word in filter(None, [error.value, error.column, *map("".join, quoted)]):
            pattern = re.compile(rf"(?<!\w){re.escape(str(word))}(?!\w)", re.IGNORECASE)
            for number, line in enumerate(lines, start=1):
                if pattern.search(line):
                    return number
        return 1


def _entries(node: Node | None, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield each key and value, after the keys that lead to it, with its line."""
    if isinstance(node, ScalarNode):
        yield (*path, node.value), node.start_mark.line + 1
    elif isinstance(node, SequenceNode):
        for item in node.value:
            yield from _entries(item, path)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _entries(key, path)
            yield from _entries(value, (*path, str(key.value)))
