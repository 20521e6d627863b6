"""Running dbt on a scratch database. This is a script, since dbt may be in another environment.

To compile, it makes every model a view, so that little is computed and yet a macro that asks the
database gets a true answer. No hook runs, and the user's databases are attached only to be read.
"""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import yaml
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner
from dbt.config.renderer import ProfileRenderer
from dbt_common.context import set_invocation_context
from dbt_common.exceptions import DbtBaseException

Json = dict[str, Any]

_WAREHOUSE = "lakehouse_warehouse"
_IS_ABOUT_COLUMNS = re.compile(
    r"(?i)information_schema|duckdb_\w+\(|\bdescribe\b|\blimit 0\b|^\s*(begin|commit|rollback)\s*$"
)
_BUILT = ("model", "seed", "snapshot")


class Dbt:
    """The project in the working folder, with a profile that points into the scratch folder."""

    def __init__(self, scratch: Path, variables: str) -> None:
        self.scratch, self._variables = scratch, variables
        self.asking: set[str] = set()  # the nodes whose macros asked about more than columns
        self._compiling = ""  # the id of the node
        set_invocation_context(os.environ)
        self._render = ProfileRenderer(yaml.safe_load(variables) or {}).render_data
        self._name, self._target_name, self.target = self._profile()
        self.warehouse = self.target.get("path", ":memory:")
        stem = "memory" if self.warehouse == ":memory:" else Path(self.warehouse).stem
        self.database = self.target.get("database") or stem
        self.file = scratch / f"{self.database}.duckdb"
        self.attached = [
            {**each, "read_only": True, "alias": each.get("alias") or Path(each["path"]).stem}
            for each in self.target.get("attach") or ()
        ]

    def _profile(self) -> tuple[str, str, Json]:
        """Return the names of the profile and its target, and the target. It may have none."""
        project = yaml.safe_load(Path("dbt_project.yml").read_bytes())
        name = os.getenv("DBT_PROFILE") or self._rendered(project.get("profile"))
        given = os.getenv("DBT_PROFILES_DIR")
        folders = [Path(given)] if given else [Path(), Path.home() / ".dbt"]
        file = next((f / "profiles.yml" for f in folders if (f / "profiles.yml").is_file()), None)
        profiles = yaml.safe_load(file.read_bytes()) if file else None
        if not (profile := (profiles or {}).get(name)):
            return name, "dev", {"type": "duckdb", "path": f"{project['name']}.duckdb"}
        chosen = os.getenv("DBT_TARGET") or self._rendered(profile.get("target"))
        if (target := profile["outputs"].get(chosen or "default")) is None:
            sys.exit(f"The profile {name} has no target {chosen}. Set DBT_TARGET.")
        if (kind := self._rendered(target.get("type"))) != "duckdb":
            sys.exit(f"The target {chosen} is for {kind}. Set DBT_TARGET to a duckdb one.")
        target = self._render(target)
        if re.match(r"\w\w+:", target.get("path", "")):
            sys.exit(f"The target {chosen} is not a local database. Set DBT_TARGET to one that is.")
        return name, chosen, target

    def _rendered(self, value: object) -> Any:
        """Return one value with its Jinja worked out. dbt's renderer takes only mappings."""
        return self._render({"value": value})["value"]

    def point_at_scratch(self, attached: list[Json]) -> None:
        """Write the profile that `run` uses, whose database is in the scratch folder."""
        own = {"path": str(self.file), "attach": attached, "threads": 1, "keep_open": True}
        outputs = {self._target_name: self.target | own}
        profile = {self._name: {"target": self._target_name, "outputs": outputs}}
        (self.scratch / "profiles.yml").write_text(yaml.safe_dump(profile), encoding="utf-8")

    def run(self, *command: str, manifest: Any = None) -> Any:
        """Run a command, and return its result, even if some nodes failed."""
        options = {"profiles-dir": "", "target-path": "target", "log-path": "logs"}
        arguments = [f"--{name}={self.scratch / folder}" for name, folder in options.items()]
        arguments += ["--project-dir=.", "--log-level=none", "--log-level-file=none"]
        arguments += ["--no-send-anonymous-usage-stats", f"--vars={self._variables or '{}'}"]
        done = dbtRunner(manifest, [self._listen]).invoke([*command, *arguments])
        if done.exception:
            sys.exit(str(done.exception))
        return done.result

    def build(self, manifest: Any, *options: str) -> list[Any]:
        """Make the seeds, models and snapshots afresh, and return each one's result."""
        # Seeds first, since a source may name one without depending on it.
        seeds = self.run("seed", "--full-refresh", manifest=manifest)
        kinds = ["--resource-type=model", "--resource-type=snapshot"]
        return [*seeds, *self.run("build", "--full-refresh", *kinds, *options, manifest=manifest)]

    def _listen(self, event: Any) -> None:
        if event.info.name in ("NodeCompiling", "NodeExecuting", "NodeFinished"):
            is_compiling = event.info.name == "NodeCompiling"
            self._compiling = event.data.node_info.unique_id if is_compiling else ""
        elif event.info.name == "SQLQuery" and self._compiling:
            sql = re.sub(r"(?s)^\s*/\*.*?\*/", "", event.data.sql)
            if not _IS_ABOUT_COLUMNS.search(sql):
                self.asking.add(self._compiling)


def compile_project(dbt: Dbt) -> Json:
    """Return each node's SQL and columns, and what else only dbt and its database can tell."""
    has_warehouse = Path(dbt.warehouse).is_file()
    warehouse = {"path": dbt.warehouse, "alias": _WAREHOUSE, "read_only": True}
    dbt.point_at_scratch([*dbt.attached, warehouse] if has_warehouse else dbt.attached)
    manifest = dbt.run("parse")
    shutil.copy(dbt.scratch / "target/manifest.json", dbt.scratch / "manifest.json")
    built = {id_: n for id_, n in manifest.nodes.items() if n.resource_type in _BUILT}
    times = {id_: _time_columns(node) for id_, node in built.items()}
    stored = _show_warehouse(dbt, list(built.values())) if has_warehouse else []
    provided = _provide(dbt, manifest)
    for id_, node in list(manifest.nodes.items()):
        _make_harmless(node)
        if node.resource_type == "operation":
            del manifest.nodes[id_]
    in_python = [n.name for n in built.values() if getattr(n, "language", "") == "python"]
    results = dbt.build(manifest, *(f"--exclude={name}+" for name in in_python))
    nodes = {each.node.unique_id: _outcome(each) for each in results}
    made = {id_ for id_, each in nodes.items() if not each["error"]}
    made |= {id_ for id_, node in built.items() if node.config.materialized == "ephemeral"}
    tests = [
        node.name
        for node in manifest.nodes.values()
        if node.resource_type == "test" and made >= {*node.depends_on.nodes} & built.keys()
    ]
    if tests:
        selected = ["--indirect-selection=empty", "--select", *tests]
        found = dbt.run("compile", *selected, manifest=manifest)
        nodes |= {r.node.unique_id: _outcome(r) for r in found if r.node.resource_type == "test"}
    _describe(dbt, {id_: built[id_] for id_ in made & nodes.keys()}, times, nodes)
    return {
        "nodes": nodes,
        "database": dbt.database,
        "warehouse": os.path.abspath(dbt.warehouse) if has_warehouse else "",
        "stored": stored,
        "attached": {e["alias"]: {"path": e["path"], "type": e.get("type")} for e in dbt.attached},
        "settings": list(dbt.target.get("settings") or ()),
        "zone": _setting(dbt.target, "timezone") or os.environ["TZ"],
        "provided": provided,
        "asking": sorted(dbt.asking),
        "variables": sorted(manifest.env_vars),
    }


def _setting(target: Json, name: str) -> Any:
    return {key.lower(): value for key, value in (target.get("settings") or {}).items()}.get(name)


def _show_warehouse(dbt: Dbt, built: list[Any]) -> list[list[str]]:
    """Give the scratch database a view of each table that dbt does not make. Return all of them."""
    own = {(node.schema.lower(), node.alias.lower()) for node in built}
    with duckdb.connect(str(dbt.file)) as db:
        db.execute(f"ATTACH {_literal(dbt.warehouse)} AS {_WAREHOUSE} (READ_ONLY)")
        listing = "SELECT table_schema, table_name FROM information_schema.tables"
        found = db.execute(f"{listing} WHERE table_catalog = '{_WAREHOUSE}'").fetchall()
        for schema, name in (each for each in found if tuple(map(str.lower, each)) not in own):
            table = f"{_quoted(schema)}.{_quoted(name)}"
            db.execute(f"CREATE SCHEMA IF NOT EXISTS {_quoted(schema)}")
            try:
                db.execute(f"CREATE VIEW {table} AS FROM {_WAREHOUSE}.{table}")
            except duckdb.Error:  # a view that is broken there. Whatever reads it will say so
                continue
    return [list(each) for each in found]


def _provide(dbt: Dbt, manifest: Any) -> dict[str, str]:
    """Make a view for each source that lakehouse has rows for, and return the name it has there.

    One of lakehouse's tables takes a source's place. Landed files only fill one that is missing.
    """
    offered = json.loads((dbt.scratch / "offered.json").read_bytes())
    found = {}
    made = {(n.schema, n.alias) for n in manifest.nodes.values() if n.resource_type in _BUILT}
    with duckdb.connect(str(dbt.file)) as db:
        listing = "SELECT lower(table_schema), lower(table_name) FROM information_schema.tables"
        present = {*db.execute(listing).fetchall(), *made}
        for id_, source in manifest.sources.items():
            relation, own = (source.schema.lower(), source.identifier.lower()), source.name.lower()
            landed = [f"landing/{source.source_name.lower()}/{own}", f"landing/{own}"]
            names = [".".join(relation), *(() if relation in present else landed)]
            name = next(filter(offered.__contains__, names), None)
            is_located = re.search(r"['(]", source.relation_name or "")
            if name and source.database == dbt.database and not is_located:
                found[id_] = name
                schema = _quoted(source.schema)
                view = f"{schema}.{_quoted(source.identifier)}"
                db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
                with suppress(duckdb.CatalogException):  # it is a view, which is replaced
                    db.execute(f"DROP TABLE IF EXISTS {view}")
                db.execute(f"CREATE OR REPLACE VIEW {view} AS FROM {offered[name]}")
    return found


def _make_harmless(node: Any) -> None:
    """Take away a node's hooks and grants, and make a model a view."""
    if node.resource_type in _BUILT:
        node.config.pre_hook, node.config.post_hook = [], []
        node.config.persist_docs, node.config.grants = {}, {}
    if node.resource_type == "model" and node.config.materialized != "ephemeral":
        node.config.materialized, node.config.incremental_strategy = "view", None


def _time_columns(node: Any) -> list[str]:
    """Return the columns that may be a model's time, the likeliest first."""
    config, code = node.config, getattr(node, "raw_code", "")
    if node.resource_type != "model" or not (
        config.event_time or config.materialized == "incremental"
    ):
        return []
    watermarks = re.findall(
        r"(?i)\bmax\(\s*(?:\w+\.)?(\w+)\s*\)", code.partition("is_incremental")[2]
    )
    return [name.lower() for name in filter(None, [config.event_time, *watermarks, "day"])]


def _outcome(result: Any) -> Json:
    is_done = str(result.status) in ("success", "warn", "pass")
    error = "" if is_done else result.message or "what it reads could not be made"
    return {"sql": getattr(result.node, "compiled_code", None) or "", "error": error}


def _describe(dbt: Dbt, built: Json, times: dict[str, list[str]], nodes: Json) -> None:
    """Add each node's columns and the extent of its time, and copy out the seeds."""
    db = _cursor()
    listing = "SELECT column_name, data_type FROM information_schema.columns"
    own = "table_catalog = ? AND table_schema = ? AND table_name = ? ORDER BY ordinal_position"
    for id_, node in built.items():
        found = db.execute(f"{listing} WHERE {own}", [node.database, node.schema, node.alias])
        nodes[id_]["columns"] = columns = dict(found.fetchall())
        if node.resource_type == "seed":
            db.execute(f"COPY {node.relation_name} TO ? (FORMAT parquet)", [str(dbt.scratch / id_)])
        dated = {n.lower(): n for n, kind in columns.items() if re.match("DATE|TIMESTAMP", kind)}
        if column := next(filter(None, map(dated.get, times[id_])), None):
            day = f"{_quoted(column)}::DATE"
            extent = f"min({day})::TEXT, max({day})::TEXT, count(*) - count({day})"
            try:
                row = db.execute(f"SELECT {extent} FROM {node.relation_name}").fetchall()[0]
            except Exception:  # its rows break its query, which the build will report
                continue
            nodes[id_]["time"] = dict(
                zip(("column", "first", "last", "nulls"), (column, *row), strict=True)
            )


def build_project(dbt: Dbt) -> dict[str, str]:
    """Run `dbt build --full-refresh` on a copy of the warehouse, and return each node's error.

    Each table that it made is copied to `made.duckdb`, under its node's id.
    """
    for suffix in ("", ".wal"):
        if Path(dbt.warehouse + suffix).is_file():
            shutil.copy(dbt.warehouse + suffix, f"{dbt.file}{suffix}")
    dbt.point_at_scratch(dbt.attached)
    manifest = dbt.run("parse")
    _provide(dbt, manifest)
    for node in manifest.nodes.values():
        if node.config.materialized == "external":
            node.config.materialized = "table"  # its location may be outside the copy
    results = dbt.build(manifest)
    errors = {each.node.unique_id: _outcome(each)["error"] for each in results}
    db = _cursor()
    db.execute(f"ATTACH {_literal(dbt.scratch / 'made.duckdb')} AS lakehouse_made")
    for node in (each.node for each in results if each.node.resource_type in _BUILT):
        copy = f"lakehouse_made.{_quoted(node.unique_id)}"
        try:
            if not errors[node.unique_id]:
                db.execute(f"CREATE TABLE {copy} AS FROM {node.relation_name}")
        except Exception as error:  # a view fails only once it is read
            errors[node.unique_id] = str(error)
    db.execute("DETACH lakehouse_made")
    return errors


def _cursor() -> Any:
    """Return a cursor on the scratch database, set up as dbt's own are."""
    return DuckDBConnectionManager.env().handle().cursor()


def _literal(path: Path | str) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


if __name__ == "__main__":
    action, folder, variables = sys.argv[1:]
    work = {"compile": compile_project, "build": build_project}[action]
    try:
        answer = work(Dbt(Path(folder), variables))
    except (DbtBaseException, yaml.YAMLError, duckdb.Error) as error:
        sys.exit(str(error))
    Path(folder, "answer.json").write_text(json.dumps(answer), encoding="utf-8")
