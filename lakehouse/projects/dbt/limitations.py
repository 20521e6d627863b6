"""What a dbt project declares that cannot be honoured, and what its user can do about each."""

import re
from collections.abc import Iterator, Set

from lakehouse.projects.dbt.compilation import Compilation, Compiled, Manifest, Node

_TABLES = ("table", "view", "incremental", "external", "seed", "snapshot")
_HARMLESS_HOOK = re.compile(
    r"(?is)\s*(grant|revoke|analyze|checkpoint|vacuum|comment|create\s+(unique\s+)?index)\b[^;]*;?\s*"
)
_CHANGES_THIS = re.compile(
    r"(?is)\b(update|delete|insert|merge|alter|truncate|set)\b|\w\s*\(.*\bthis\b"
)
_HARMLESS_SETTINGS = re.compile(r"(?i)timezone|threads|\w*(memory|temp_directory|progress)\w*")
_SEES_OTHERS = re.compile(r"(?i)\bover\b|\blimit\b")
_PARTIAL_MERGES = ("merge_update_columns", "merge_exclude_columns", "incremental_predicates")


def obstacle(node: Node) -> str:
    """Say why our table would differ from the one that dbt makes, if it would."""
    if node.language != "sql":
        return "it is a Python model. Write it in SQL, or as an lh.Table with polars=."
    if (kind := node.config["materialized"]) not in _TABLES:
        return f"it is materialized as {kind}. Make it a table or a view."
    if node.config.get("sql_header"):
        return "it has a sql_header. Move what that does into its query."
    for hook in _hooks(node):
        if _CHANGES_THIS.search(hook) and not _HARMLESS_HOOK.fullmatch(hook):
            return f"its hook `{_short(hook)}` may change its rows. Move that into its query."
    return ""


def notes_on_project(manifest: Manifest, compilation: Compilation, fed: Set[str]) -> Iterator[str]:
    """Yield what is not done for the project as a whole. `fed` has the sources that are ours."""
    for source in (source for id_, source in manifest.sources.items() if id_ in fed):
        if any(isinstance(v, dict) and v.get("count") for v in (source.freshness or {}).values()):
            yield f"dbt's freshness of {source.name} is not checked. Put it in its YAML in silver/."
    for node in manifest.nodes.values():
        if node.resource_type == "operation":
            yield (
                f"The hook `{_short(node.raw_code)}` ({', '.join(node.tags)}) is not run. "
                "Run it as a step of its own, before or after the build."
            )
    if names := [name for name in compilation.settings if not _HARMLESS_SETTINGS.fullmatch(name)]:
        yield (
            f"The profile's settings {', '.join(names)} are not applied. "
            "`lakehouse verify --against-dbt` shows whether any model depends on them."
        )
    if manifest.unit_tests:
        yield "Unit tests are not run. Run them with `dbt test --select test_type:unit`."


def notes_on(node: Node, compiled: Compiled) -> Iterator[str]:
    """Yield what is not done for a node that is built."""
    config = node.config
    for hook in _hooks(node):
        yield f"The hook `{_short(hook)}` of {node.name} is not run. Run it as a step of its own."
    if config.get("grants"):
        yield f"The grants of {node.name} are not applied. Set who may read its folder in the lake."
    if config["materialized"] == "external":
        yield f"{node.name} is not written to its location. Read its Delta table, or export it."
    if config["materialized"] == "incremental" and (other := _other_meaning(node, compiled)):
        yield (
            f"{node.name} is built as its full query, but its incremental form {other}. "
            "To keep earlier rows, make it a snapshot."
        )


def notes_on_constraints(node: Node) -> Iterator[str]:
    """Yield a note for each kind of constraint in a contract that is not checked."""
    by_column = (each for column in node.columns.values() for each in column.get("constraints", ()))
    kinds = {each["type"] for each in (*by_column, *node.constraints)}
    for kind in sorted(kinds & {"foreign_key", "custom"}):
        yield f"The {kind} constraints of {node.name} are not checked. Write them as data tests."


def _other_meaning(node: Node, compiled: Compiled) -> str:
    """Say how running a model incrementally gives more than an early answer to its full query."""
    config, code = node.config, node.raw_code
    watermarks = re.findall(r"(?is)\bmax\s*\(.*?\bfrom\s+\{\{\s*this\s*\}\}", code)
    if config.get("full_refresh") is False:
        return "is never refreshed, so it keeps rows that its source has dropped"
    if given := next(filter(config.get, _PARTIAL_MERGES), None):
        return f"keeps old values, by its {given}"
    if config.get("incremental_strategy") == "microbatch":
        first = compiled.time.first if compiled.time else None
        if first and first < str(config.get("begin"))[:10]:
            return "leaves out the rows before its `begin`"
        return (
            "shows a window or a limit one batch alone" if _SEES_OTHERS.search(compiled.sql) else ""
        )
    if len(re.findall(r"\{\{\s*this\s*\}\}", code)) > len(watermarks):
        return "reads its own earlier rows"
    if config.get("unique_key"):
        return "keeps each key that its source has dropped"
    return "" if "is_incremental" in code else "adds all its rows again on each run"


def _hooks(node: Node) -> list[str]:
    return [hook["sql"] for when in ("pre-hook", "post-hook") for hook in node.config.get(when, ())]


def _short(sql: str) -> str:
    text = " ".join(sql.split())
    return text if len(text) <= 60 else f"{text[:57]}..."
