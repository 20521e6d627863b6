"""Turning what dbt compiled into a translation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from lakehouse.projects.dbt import limitations, snapshots
from lakehouse.projects.dbt.catalog import OWN_LAYER, Tables
from lakehouse.projects.dbt.compilation import Compilation, Compiled, Manifest, Node
from lakehouse.projects.dbt.people import add_people
from lakehouse.projects.dbt.rewriting import UnsupportedError, rewrite
from lakehouse.projects.dbt.tests import as_test, constraints_of
from lakehouse.projects.dbt.translation import Model, Translation
from lakehouse.projects.dbt.types import as_stored
from lakehouse.quoting import identifier, literal, qualified
from lakehouse.tables.extract import Extract
from lakehouse.tables.names import layer_of, short_name

_MINUTES = {"minute": 1, "hour": 60, "day": 1440}
_MOST_DAYS = 1_100  # beyond which a model is partitioned by month, unless it says otherwise
_EARLIEST = date(1980, 1, 1)  # a time before this is a stand-in for none


@dataclass
class Translator:
    """Translates one compilation. `seeds` has each seed's Parquet file, by its node."""

    folder: Path
    manifest: Manifest
    compilation: Compilation
    seeds: Mapping[str, Path]
    today: date
    offered: Mapping[str, str]  # as the driver was given it
    _unmade: dict[str, str] = field(default_factory=dict)  # why, by table

    @cached_property
    def _found(self) -> Translation:
        return Translation(name=self.manifest.metadata["project_name"], zone=self.compilation.zone)

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self.folder, self.manifest, self.compilation, self.offered, self._found)

    @cached_property
    def _fed(self) -> set[str]:
        """The sources that a table of ours stands for, and all nodes downstream of those.

        dbt has seen only their columns, since their rows may be yet to be built.
        """
        provided = self.compilation.provided.items()
        found = {id_ for id_, name in provided if not name.startswith("landing/")}
        if not found:
            return found
        graph = {id_: node.depends_on.nodes for id_, node in self.manifest.nodes.items()}
        for id_ in TopologicalSorter(graph).static_order():
            if found.intersection(graph.get(id_, ())):
                found.add(id_)
        return found

    def _check_answers(self, node: Node) -> None:
        """Refuse a node whose SQL was written from rows that were not there."""
        behind = [node.unique_id]
        for each in filter(None, map(self.manifest.nodes.get, behind)):
            if each is node or each.config["materialized"] == "ephemeral":
                behind += each.depends_on.nodes
                if each.unique_id in self._fed.intersection(self.compilation.asking):
                    problem = "a macro reads rows that come from silver/. Write its answer out."
                    raise UnsupportedError(problem)

    def translate(self, code: str) -> Translation:
        """Return the translation. `code` is a hash of the project's files."""
        found, nodes = self._found, self.manifest.nodes.values()
        built = {n.unique_id: n for n in nodes if n.resource_type in ("seed", "model", "snapshot")}
        built = {id_: n for id_, n in built.items() if n.config["materialized"] != "ephemeral"}
        names = {id_: self._tables.name(node.relation) for id_, node in built.items()}
        compiled = self.compilation.nodes
        self._tables.types |= {names[id_]: compiled[id_].columns for id_ in built.keys() & compiled}
        for id_ in sorted(built, key=lambda id_: built[id_].resource_type == "snapshot"):
            self._add(built[id_], names[id_])
        for model in found.models.values():
            if node := built.get(model.node) or self.manifest.sources.get(model.node):
                self._describe(model, node)
        for name, why in self._unmade.items():
            found.leave_out(name, why)
        add_people(found, built | self.manifest.sources)
        tests = [n for n in nodes if n.resource_type == "test" and n.config["enabled"]]
        self._add_tests(tests, names)
        self._tables.follow_inputs(code)
        found.notes += limitations.notes_on_project(self.manifest, self.compilation, self._fed)
        return found

    def _add(self, node: Node, name: str) -> None:
        compiled = self.compilation.nodes.get(node.unique_id) or Compiled(error="it is skipped")
        try:
            if problem := limitations.obstacle(node):
                raise UnsupportedError(problem)
            if compiled.error and (lacked := self._failed_input(node)):
                raise UnsupportedError(f"it reads {lacked}, which is not built.")
            if compiled.error:
                raise UnsupportedError(f"dbt cannot make it: {' '.join(compiled.error.split())}")
            self._check_answers(node)
            model = self._model(node, name, compiled)
            self._found.notes += limitations.notes_on(node, compiled)
        except UnsupportedError as error:
            model = Model(name=name, sql="", inputs=[])
            self._unmade[name] = str(error)
        model.node, model.relation = node.unique_id, node.relation_name or ""
        self._found.models[name] = model

    def _failed_input(self, node: Node) -> str | None:
        """Return the name of something that a node reads, and that dbt did not make."""
        for each in filter(None, map(self.manifest.nodes.get, node.depends_on.nodes)):
            compiled = self.compilation.nodes.get(each.unique_id)
            if each.config["materialized"] != "ephemeral" and (not compiled or compiled.error):
                return each.name
        return None

    def _model(self, node: Node, name: str, compiled: Compiled) -> Model:
        if node.resource_type == "seed":
            path = str(self.seeds[node.unique_id])
            extract = Extract(relation=f"read_parquet({literal(path)})", files=(path,))
            return self._tables.add(name, self._tables.described(extract))
        query = rewrite(compiled.sql, self._tables)
        if node.resource_type == "snapshot":
            return self._snapshot(node, name, query.sql, query.inputs)
        model = Model(name=name, sql=as_stored(query.sql, compiled.columns), inputs=query.inputs)
        self._partition(model, node, compiled)
        return model

    def _partition(self, model: Model, node: Node, compiled: Compiled) -> None:
        """Partition a model by its time, if every row has one that a calendar can hold."""
        extent = compiled.time
        if not extent or (node.config.get("meta") or node.meta).get("partitioned") is False:
            return
        if node.unique_id in self._fed:
            model.time, model.grain = extent.column, "day"
        elif not (extent.first and extent.last) or extent.nulls:
            return
        elif str(_EARLIEST) <= extent.first and extent.last <= str(self.today):
            first = date.fromisoformat(extent.first).replace(day=1)
            size = node.config.get("batch_size")
            is_daily = size in ("hour", "day") if size else (self.today - first).days <= _MOST_DAYS
            model.time, model.grain = extent.column, "day" if is_daily else "month"
            self._found.start = min(first, self._found.start or first)

    def _snapshot(self, node: Node, name: str, sql: str, inputs: list[str]) -> Model:
        """Return a snapshot's table, and add those of its readings and its earlier history."""
        extract = self._tables.described(self._reading(sql, inputs))
        readings = f"{OWN_LAYER}.{short_name(name)}_readings"
        taken_at = f", _arrived_at::TIMESTAMP AS {snapshots.TAKEN_AT}"
        self._tables.add(readings, extract, also=taken_at)
        inputs = [self._history(node, name), readings]
        earlier, taken = map(self._tables.rows_of, inputs)
        columns = [column for column in extract.types if column != snapshots.IS_ROW]
        query = snapshots.snapshot_query(node, earlier, taken, columns)
        return Model(name=name, sql=as_stored(query, self._tables.types[name]), inputs=inputs)

    def _reading(self, sql: str, inputs: list[str]) -> Extract:
        """Return the extract that runs a snapshot's query, over views of what is outside."""
        setup: list[str] = []
        files: list[str] = []
        is_daily = False
        for each in self._in_order(inputs):
            model, extract = self._found.models.get(each), self._tables.outside.get(each)
            if model is None or each in self._unmade or model.node.startswith("snapshot."):
                problem = f"it reads {each}, which is a snapshot, is in silver/ or is not built."
                raise UnsupportedError(f"{problem} Use a silver table with history instead.")
            query = model.sql
            if extract:
                values = zip(extract.values.values(), extract.types, strict=True)
                listed = ", ".join(f"{value} AS {identifier(own)}" for value, own in values)
                query = f"SELECT {listed} FROM {extract.relation}"
                setup += extract.setup
                files += extract.files
                is_daily |= extract.daily
            setup.append(f"CREATE SCHEMA IF NOT EXISTS memory.{identifier(layer_of(each))}")
            setup.append(f"CREATE VIEW memory.{qualified(each)} AS {query}")
        return Extract(
            relation=snapshots.reading_of(sql),
            setup=tuple(dict.fromkeys(setup)),
            files=tuple(dict.fromkeys(files)),
            daily=is_daily,
            accumulates=True,
        )

    def _history(self, node: Node, name: str) -> str:
        """Add a table of what the warehouse has of a snapshot when it is first built here."""
        tables, history = self._tables, f"{OWN_LAYER}.{short_name(name)}_history"
        stored = (
            tables.in_database(node.relation) if tables.is_in_warehouse(node.relation) else None
        )
        relation = snapshots.history_of(stored.relation if stored else None, tables.types[name])
        extract = Extract(relation=relation, setup=stored.setup if stored else (), once=True)
        return tables.add(history, tables.described(extract)).name

    def _in_order(self, names: list[str]) -> list[str]:
        """Return some tables and all those behind them, each after what it reads."""
        graph: dict[str, list[str]] = {}
        waiting = list(names)
        for name in waiting:
            if name in graph:
                continue
            model = self._found.models.get(name)
            graph[name] = [] if model is None or name in self._tables.outside else model.inputs
            waiting += graph[name]
        return list(TopologicalSorter(graph).static_order())

    def _describe(self, model: Model, node: Node) -> None:
        """Give a table what its node says of it."""
        config, manifest = node.config, self.manifest
        compiled = self.compilation.nodes.get(model.node) or Compiled()
        extract = self._tables.outside.get(model.name)
        columns = {name.lower(): name for name in (extract.types if extract else compiled.columns)}
        described = (
            (columns.get(n.lower()), c.get("description")) for n, c in node.columns.items()
        )
        group = next((g for g in manifest.groups.values() if g.name == config.get("group")), None)
        owner = (config.get("meta") or node.meta).get("owner") or (group and group.owner)
        model.nickname = node.name
        model.file = str(self.folder / node.original_file_path)
        model.description = node.description or ""
        model.tags = node.tags
        model.columns = {name: text for name, text in described if name and text}
        model.names = list(columns.values())
        model.owner = _contact(owner)
        exposures = manifest.exposures.values()
        model.consumers = [each.name for each in exposures if model.node in each.depends_on.nodes]
        model.has_contract = bool((config.get("contract") or {}).get("enforced"))
        if model.has_contract and config["materialized"] != "view":
            model.tests = list(constraints_of(node, model.name))
            self._found.notes += limitations.notes_on_constraints(node)
        if node.resource_type == "source" and extract:
            self._freshness(model, node, columns, extract)

    def _freshness(
        self, model: Model, node: Node, columns: dict[str, str], extract: Extract
    ) -> None:
        limits = {
            kind: given["count"] * _MINUTES[given["period"]]
            for kind in ("warn_after", "error_after")
            if (given := (node.freshness or {}).get(kind) or {}).get("count")
        }
        column = columns.get((node.loaded_at_field or "").lower().partition("::")[0].strip('"'))
        if limits and not (column and extract.types[column].startswith(("DATE", "TIMESTAMP"))):
            fix = "Set its loaded_at_field to a date or time column."
            self._found.notes.append(f"The freshness of {node.name} is not checked. {fix}")
        elif limits:
            if (node.freshness or {}).get("filter"):
                self._found.notes.append(f"The freshness of {node.name} is checked with no filter.")
            model.time = column
            model.is_lateness_an_error = "error_after" in limits
            model.freshness = limits.get("error_after") or limits["warn_after"]

    def _add_tests(self, tests: list[Node], names: Mapping[str, str]) -> None:
        """Put each test on the last to be built of the tables that it reads, or else its own."""
        found = self._found
        for node in tests:
            if any(names[id_] not in found.models for id_ in node.depends_on.nodes if id_ in names):
                continue  # what it tests is already listed as left out
            compiled = self.compilation.nodes.get(node.unique_id) or Compiled()
            try:
                self._check_answers(node)
                query = rewrite(compiled.sql, self._tables)
                own = (name for name in query.inputs if name not in self.offered)
                # A test of a model's columns is answered as it is compiled, and reads nothing.
                named = [names[id_] for id_ in node.depends_on.nodes if id_ in names]
                named = named or [
                    n for n, m in found.models.items() if m.node in node.depends_on.nodes
                ]
                if not (tables := [name for name in own if not self._is_clock(name)] or named):
                    raise UnsupportedError("it reads no model. Make it a check in a contract.")
                if missing := [name for name in tables if name not in found.models]:
                    raise UnsupportedError(f"{missing[0]} is not built.")
            except UnsupportedError as error:
                found.notes.append(f"The test {node.name} is not run: {error}")
                continue
            tables.sort(key=lambda name: found.models[name].node != node.attached_node)
            behind = {name: self._behind(name) for name in tables}
            owner = next(n for n in tables if not any(n in behind[other] for other in tables))
            others = [name for name in query.inputs if name != owner]
            found.models[owner].tests.append(as_test(node, query.sql, others))

    def _is_clock(self, name: str) -> bool:
        extract = self._tables.outside.get(name)
        return bool(extract and extract.daily and not extract.accumulates)

    def _behind(self, name: str) -> set[str]:
        """Return the tables that must be built before one."""
        waiting, found = [name], set[str]()
        for model in filter(None, map(self._found.models.get, waiting)):
            needed = {*model.inputs, *(other for test in model.tests for other in test.reads)}
            waiting += needed - found
            found |= needed
        return found


def _contact(owner: object) -> str | None:
    """Return one text for an owner, which dbt gives as a text, a list or a mapping."""
    given = (owner.get("email") or owner.get("name")) if isinstance(owner, dict) else owner
    if isinstance(given, list):
        return ", ".join(map(str, given))
    return str(given) if given else None
