"""Reading a dbt project's `meta`: whose rows a node holds, and which columns are personal."""

from collections.abc import Mapping
from typing import Any

from lakehouse.errors import DeclarationError, suggest
from lakehouse.projects.dbt.compilation import Node
from lakehouse.projects.dbt.translation import Model, Translation


def add_people(found: Translation, nodes: Mapping[str, Node]) -> None:
    """Give a translation what its nodes, which are by their ids, say of people."""
    for model in found.models.values():
        if node := nodes.get(model.node):
            meta = node.config.get("meta") or node.meta
            model.allows_personal = meta.get("allow_personal") is not False
            for kind, given in (meta.get("subjects") or {}).items():
                _add_subject(found, model, kind, given)
            for name, column in node.columns.items():
                own = (column.get("config") or {}).get("meta") or column.get("meta") or {}
                if (mark := own.get("personal")) is not None:
                    model.personal |= {
                        n: bool(mark) for n in model.names if n.lower() == name.lower()
                    }
                if mark and (delivered := _delivered(found, model, name)):
                    found.personal.setdefault(delivered[0], []).append(delivered[1])


def _add_subject(found: Translation, model: Model, kind: str, given: Any) -> None:
    parts = given if isinstance(given, dict) else {"column": given}
    source, column = _required(found, model, str(parts.get("column")))
    link: tuple[str, ...] = ()
    if name := parts.get("table"):
        others = {each.nickname: each for each in found.models.values() if each.nickname}
        if name not in others:
            problem = f"its subjects name no table {name}. {suggest(name, others)}"
            raise DeclarationError(model.name, problem)
        link = _required(found, others[name], str(parts.get("key") or parts["column"]))
    found.subjects.setdefault(source, {})[kind] = (column, *link)


def _required(found: Translation, model: Model, column: str) -> tuple[str, str]:
    if delivered := _delivered(found, model, column):
        return delivered
    problem = f"subjects name a column of a source, a seed or a snapshot, and {column} is not one."
    raise DeclarationError(model.name, problem, column=column)


def _delivered(found: Translation, model: Model, column: str) -> tuple[str, str] | None:
    """Return the source and column that deliver a node's column, if it is read from outside."""
    if model.node.startswith("snapshot."):
        model = found.models[model.inputs[0]]
    if not (extract := found.extracts.get(next(iter(model.inputs), ""))):
        return None
    names = {own.lower(): text for text, own in zip(extract.values, extract.types, strict=True)}
    return (model.inputs[0], names[column.lower()]) if column.lower() in names else None
