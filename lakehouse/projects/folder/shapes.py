"""What a setting takes. A shape reads YAML into a value, and describes itself as a JSON Schema."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from lakehouse.errors import one_line, suggest
from lakehouse.projects.folder.documents import MisfitError, is_blank, is_null, is_plain, pairs_of

Schema = dict[str, Any]

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?"


class Shape(ABC):
    @abstractmethod
    def read(self, node: Node, name: str) -> Any:
        """Return the value of the setting `name`. Raises MisfitError."""

    @abstractmethod
    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Scalar(Shape):
    """One value. `parse` takes its text, and raises ValueError or KeyError if that does not fit."""

    parse: Callable[[str], object]
    wanted: str
    json: Schema

    def read(self, node: Node, name: str) -> Any:
        if not isinstance(node, ScalarNode):
            given = "a list" if isinstance(node, SequenceNode) else "a mapping"
            raise MisfitError(node, f"{name} takes {self.wanted}, and not {given}.")
        try:
            return self.parse(node.value)
        except (ValueError, KeyError):
            raise MisfitError(
                node, f"{name} takes {self.wanted}, and not {node.value!r}."
            ) from None

    def schema(self) -> Schema:
        return self.json


def _number(text: str) -> int | float:
    if not re.fullmatch(_NUMBER, text):
        raise ValueError(text)
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def one_of(*words: str) -> Scalar:
    wanted = f"one of {', '.join(words)}"
    return Scalar({word: word for word in words}.__getitem__, wanted, {"enum": list(words)})


TEXT = Scalar(str, "text", {"type": ["string", "number", "boolean", "null"]})
WHOLE = Scalar(int, "a whole number", {"type": "integer"})
NUMBER = Scalar(_number, "a number", {"type": "number"})
FLAG = Scalar(lambda text: _TRUTH[text.lower()], "true or false", {"type": "boolean"})


class Value(Shape):
    """A value to compare with a column's. Without quotes, it has the type that it looks like."""

    def read(self, node: Node, name: str) -> Any:
        if isinstance(node, SequenceNode):
            return [self.read(item, name) for item in _items(node, name)]
        text = TEXT.read(node, name)
        if not is_plain(node):
            return text
        if is_plain(node, "true", "false", "null", "~"):
            return _TRUTH.get(text.lower())
        if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?", text):
            parse = datetime.fromisoformat if ":" in text else date.fromisoformat
            return Scalar(parse, "a valid date or time", {}).read(node, name)
        return _number(text) if re.fullmatch(_NUMBER, text) else text

    def schema(self) -> Schema:
        return {"type": ["string", "number", "boolean", "null", "array"]}


@dataclass(frozen=True)
class Nullable(Shape):
    shape: Shape

    def read(self, node: Node, name: str) -> Any:
        return None if is_null(node) else self.shape.read(node, name)

    def schema(self) -> Schema:
        return {"anyOf": [self.shape.schema(), {"enum": [None, "none"]}]}


@dataclass(frozen=True)
class ListOf(Shape):
    """A list. One item needs no brackets."""

    item: Shape

    def read(self, node: Node, name: str) -> Any:
        return [self.item.read(item, name) for item in _items(node, name)]

    def schema(self) -> Schema:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}


class Choices(ListOf):
    """Values of one column. If one is text, then so are those that look like numbers."""

    def read(self, node: Node, name: str) -> Any:
        values = super().read(node, name)
        if not any(isinstance(value, str) for value in values):
            return values
        pairs = zip(values, _items(node, name), strict=True)
        return [None if value is None else TEXT.read(item, name) for value, item in pairs]


@dataclass(frozen=True)
class MapOf(Shape):
    """Values by names of the user's own. With `lists`, several names may stand together."""

    value: Shape
    lists: bool = False

    def read(self, node: Node, name: str) -> Any:
        values = {}
        for key, value in _pairs(node, name):
            label = self._key(key, name)
            _require_value(key, value, str(label))
            values[label] = self.value.read(value, str(label))
        return values

    def _key(self, key: Node, name: str) -> object:
        if self.lists and isinstance(key, SequenceNode):
            return tuple(ListOf(TEXT).read(key, name))
        return TEXT.read(key, name)

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.value.schema()}


@dataclass(frozen=True)
class Record(Shape):
    """Settings with fixed names, which `make` is called with.

    `short` names the one that a lone value stands for.
    """

    make: Callable[..., object]
    fields: Mapping[str, Shape]
    required: Sequence[str] = ()
    short: str | None = None
    documented_by: Sequence[object] = field(default=(), repr=False)

    def read(self, node: Node | None, name: str) -> Any:
        if self.short and isinstance(node, ScalarNode):
            return self.make(**{self.short: self.fields[self.short].read(node, name)})
        given = {}
        for key, value in _pairs(node, name) if node else ():
            if (word := TEXT.read(key, name)) not in self.fields:
                raise MisfitError(key, self._unknown(word, name))
            _require_value(key, value, word)
            given[word] = self.fields[word].read(value, word)
        if missing := [word for word in self.required if word not in given]:
            raise MisfitError(node, f"{name} lacks {missing[0]}. Add it.")
        try:
            return self.make(**given)
        except (TypeError, ValueError) as error:  # Pandera's
            raise MisfitError(node, f"{name} cannot be used: {one_line(error)}") from error

    def _unknown(self, word: str, name: str) -> str:
        for parent, shape in self.fields.items():
            if isinstance(shape, Record) and word in shape.fields:
                return f"{name} has no setting {word}. Put it under {parent}."
        if re.fullmatch(r"\s*\d+\s*\)", word):
            return "a comma between braces starts a new setting. Put the type in quotes."
        return f"{name} has no setting {word}. {suggest(word, self.fields)}"

    def schema(self) -> Schema:
        texts = {n: text for each in self.documented_by for n, text in _arguments(each).items()}
        properties = {
            name: shape.schema() | ({"description": texts[name]} if name in texts else {})
            for name, shape in self.fields.items()
        }
        whole: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
        if self.required:
            whole["required"] = list(self.required)
        return {"anyOf": [whole, self.fields[self.short].schema()]} if self.short else whole


def record_of(
    make: Callable[..., object], *, short: str | None = None, **own: Shape | None
) -> Record:
    """Return the shape of a class's or a function's arguments, which follows from their types.

    `own` gives some of them another shape, or None to leave them out.
    """
    parameters = inspect.signature(make).parameters
    shapes = {n: own[n] if n in own else _shape_of(p.annotation) for n, p in parameters.items()}
    fields = {name: shape for name, shape in shapes.items() if shape}
    required = [name for name in fields if parameters[name].default is inspect.Parameter.empty]
    return Record(make, fields, required, short, [make])


def _shape_of(hint: Any) -> Shape:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return one_of(*parts)
    if origin in (Union, UnionType):
        # A date or a duration is also taken as text, which its declaration parses.
        (only,) = {*parts} - {NoneType, date, timedelta}
        return Nullable(_shape_of(only)) if NoneType in parts else _shape_of(only)
    if origin is Sequence:
        return ListOf(_shape_of(parts[0]))
    if origin is Mapping:
        return MapOf(_shape_of(parts[1]))
    return {str: TEXT, int: WHOLE, float: NUMBER, bool: FLAG}.get(hint) or record_of(hint)


def _require_value(key: Node, value: Node, name: str) -> None:
    """Refuse a key with nothing after it. Its value was forgotten, or is not indented under it."""
    if is_blank(value):
        fix = "Write one after the colon or indented below it, or remove the line."
        raise MisfitError(key, f"{name} has no value. {fix}")


def _items(node: Node, name: str) -> list[Node]:
    """Return a list's items, or a lone value as the only one."""
    items: list[Node] = node.value if isinstance(node, SequenceNode) else [node]
    if blank := next(filter(is_blank, items), None):
        raise MisfitError(blank, f"an item of {name} has no value. Write one, or remove the dash.")
    return items


def _pairs(node: Node, name: str) -> list[tuple[Node, Node]]:
    if isinstance(node, MappingNode):
        return pairs_of(node)
    if is_blank(node):  # a file that has only `---`
        return []
    raise MisfitError(node, f"{name} takes lines like `name: value`, with a space and no dash.")


def _arguments(documented: object) -> dict[str, str]:
    """Return the text for each argument in a docstring's `Args`."""
    section = (inspect.getdoc(documented) or "").partition("Args:\n")[2]
    found = re.findall(r"^    ([\w, ]+): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in found for name in names.split(", ")}
