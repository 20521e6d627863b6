"""The tables that stand for what a dbt project's SQL reads, each made when first asked for."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path

import duckdb
import sqlglot
from msgspec.structs import replace
from sqlglot.tokenizer_core import TokenType

from lakehouse.errors import one_line
from lakehouse.projects.dbt.compilation import Compilation, Manifest, Node
from lakehouse.projects.dbt.rewriting import UnsupportedError
from lakehouse.projects.dbt.translation import Model, Translation
from lakehouse.projects.dbt.types import as_read, stored_type
from lakehouse.projects.extracts import column_types, opened
from lakehouse.quoting import identifier, literal, qualified
from lakehouse.tables.extract import Extract
from lakehouse.tables.names import INDICATORS

Relation = tuple[str, str, str]  # database, schema and name

OWN_LAYER = "dbt"  # for the tables that dbt has no name for
_TAKEN_LAYERS = ("bronze", "meta", "internal", INDICATORS)
_BY_FILE = re.compile(r"(?i)'|read_(csv|parquet|json|ndjson)(_auto)?\b")
_NAMES_FILE = re.compile(r"(?i)\bfilename\s*:?=>?\s*(true|1)\b")
_NOW = "(SELECT getvariable('now'){} AS value)"


class Tables:
    """Names a translation's tables, and adds an extract for each thing outside that is read."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        compilation: Compilation,
        offered: Mapping[str, str],
        into: Translation,
    ) -> None:
        self._folder, self._compilation, self._into = folder, compilation, into
        provided = compilation.provided.items()
        self._provided = {manifest.sources[id_].relation: name for id_, name in provided}
        self._offered = offered
        self._sources = {node.relation: node for node in manifest.sources.values()}
        self._located = {node.relation_name: node for node in manifest.sources.values()}
        self._names: dict[object, str] = {}
        self.types: dict[str, dict[str, str]] = {}  # of each table's columns, as dbt has them
        self.outside: dict[str, Extract] = {}  # by the table that has its rows

    def name(self, relation: Relation) -> str:
        """Return our name for one of dbt's. Where they must differ, a view has dbt's."""
        if relation not in self._names:
            database, schema, own = relation
            is_elsewhere = database != self._compilation.database.lower()
            layer = schema
            if is_elsewhere:
                layer = database if schema == "main" else f"{database}_{schema}"
            layer = _plain(f"{OWN_LAYER}_{layer}" if layer in _TAKEN_LAYERS else layer)
            self._names[relation] = name = self._unused(f"{layer}.{_plain(own)}")
            if name != f"{schema}.{own}" and not is_elsewhere and "." not in schema + own:
                self._into.views[f"{schema}.{own}"] = name
        return self._names[relation]

    def relation(self, parts: Sequence[str]) -> str:
        """Return the table that stands for a name in dbt's SQL."""
        relation = self._in_full(parts)
        if relation in self._names:
            return self._names[relation]
        if not (provided := self._provided.get(relation)):
            extract = self.described(self.in_database(relation))
        elif provided.startswith("landing/"):
            extract = self._read_from_anywhere(self._offered[provided])
        else:
            return provided
        return self.add(self.name(relation), extract, self._sources.get(relation)).name

    def _in_full(self, parts: Sequence[str]) -> Relation:
        """Add the database and the schema that a name leaves out."""
        database = self._compilation.database.lower()
        *above, own = (part.lower() for part in parts)
        if not above:
            return database, "main", own
        if len(above) > 1:
            return above[0], above[1], own
        if above[0] in (database, *map(str.lower, self._compilation.attached)):
            return above[0], "main", own
        return database, above[0], own

    def is_in_warehouse(self, relation: Relation) -> bool:
        database = self._compilation.database.lower()
        return relation in {(database, a.lower(), b.lower()) for a, b in self._compilation.stored}

    def in_database(self, relation: Relation) -> Extract:
        """Return the extract for a table in the warehouse, or in an attached file."""
        attached = {alias.lower(): each for alias, each in self._compilation.attached.items()}
        if self.is_in_warehouse(relation):
            path, kind = self._compilation.warehouse, None
        elif each := attached.get(relation[0]):
            path, kind = str(self._folder / each.path), each.type
        else:
            name = ".".join(relation)
            raise UnsupportedError(f"it reads {name}, which is in no database, seed or landing.")
        if not os.path.isfile(path):
            fix = "Pull its tables with lh.Database."
            raise UnsupportedError(f"it reads {relation[0]}, which is not a local file. {fix}")
        options = "READ_ONLY" + (f", TYPE {identifier(kind)}" if kind else "")
        return Extract(
            relation=".".join(map(identifier, relation)),
            setup=(
                f"ATTACH IF NOT EXISTS {literal(path)} AS {identifier(relation[0])} ({options})",
            ),
            files=(path, f"{path}.wal", f"{path}-wal"),
        )

    def reader(self, sql: str) -> str:
        """Return the table that stands for a call such as `read_csv(...)`."""
        if sql not in self._names:
            extract = self._read_from_anywhere(sql)
            if source := self._located.get(sql):
                name = self.name(source.relation)
            else:
                name = self._unused(_plain(f"{OWN_LAYER}.{_last_word_of_path(extract)}", "."))
            self._names[sql] = name
            self.add(name, extract, source)
        return self._names[sql]

    def clock(self, kind: str) -> str:
        """Return the table that has the build's date, for "today", or its time, for "now"."""
        if kind not in self._names:
            self._names[kind] = self._unused(f"{OWN_LAYER}.{kind}")
            extract = Extract(relation=_NOW.format("::DATE" if kind == "today" else ""), daily=True)
            model = self.add(self._names[kind], self.described(extract))
            model.description = f"The build's {'date' if kind == 'today' else 'time'}."
        return self._names[kind]

    def rows_of(self, table: str) -> str:
        return as_read(qualified(table), self.types.get(table, {}))

    def follow_inputs(self, code: str) -> None:
        """Have the time of day be taken anew whenever an input or the code changes."""
        if "now" not in self._names:
            return
        files = tuple(dict.fromkeys(f for each in self.outside.values() for f in each.files))
        for source in self._into.models[self._names["now"]].inputs:
            extract = self._into.extracts[source]
            self._into.extracts[source] = replace(extract, files=files, setup=(f"SELECT '{code}'",))

    def add(self, name: str, extract: Extract, node: Node | None = None, also: str = "") -> Model:
        """Add a table of an extract's rows, with their own names and types again."""
        source = _unused(f"bronze.{name.replace('.', '_')}", self._into.extracts)
        pairs = zip(extract.values, extract.types.items(), strict=True)
        columns = [
            f"{identifier(text)}::{stored_type(kind)} AS {identifier(own)}"
            for text, (own, kind) in pairs
        ]
        sql = f"SELECT {', '.join(columns)}{also} FROM {qualified(source)}"
        model = Model(name=name, sql=sql, inputs=[source], node=node.unique_id if node else "")
        self._into.extracts[source] = self.outside[name] = extract
        self._into.models[name] = model
        self.types[name] = extract.types
        return model

    def described(self, extract: Extract) -> Extract:
        """Return an extract with the columns that it has now."""
        try:
            with opened(extract, self._into.zone) as db:
                types = column_types(db, extract)
        except duckdb.Error as error:
            raise UnsupportedError(f"what it reads cannot be opened: {one_line(error)}") from None
        values: dict[str, str] = {}
        for column in types:
            values[_unused(_plain(column), values)] = identifier(column)
        return replace(extract, types=types, values=values)

    def _read_from_anywhere(self, sql: str) -> Extract:
        """Return the extract for a call such as `read_csv(...)`, which dbt makes in its folder."""
        if not (paths := _paths_in(sql)):
            raise UnsupportedError(f"{sql} works out its path. Write the path out.")
        prefix, relation = f"{self._folder}{os.sep}", sql
        files = [
            p if "://" in p else os.path.join(prefix, os.path.expanduser(p)) for *_, p in paths
        ]
        for (start, end, _), file in reversed(list(zip(paths, files, strict=True))):
            relation = f"{relation[:start]}{literal(file)}{relation[end:]}"
        is_local = not any("://" in each for each in files)
        extract = self.described(Extract(relation=relation, files=tuple(files) if is_local else ()))
        values = dict(extract.values)
        names_file = _NAMES_FILE.search(sql) is not None
        if names_file and files == [prefix + path for *_, path in paths]:
            values["filename"] = f"substr(filename, {len(prefix) + 1})"  # as it was written
        elif re.search(r"(?i)\bfilename\s*:?=>?\s*'", sql) and files != [p for *_, p in paths]:
            raise UnsupportedError("it renames the column of file names. Use filename = true.")
        hides_file = not names_file and "filename" in map(str.lower, extract.types)
        is_one_glob = is_local and len(files) == 1 and "*" in files[0]
        by_file = is_one_glob and not hides_file and _BY_FILE.match(sql) is not None
        return replace(extract, values=values, by_file=by_file)

    def _unused(self, name: str) -> str:
        return _unused(name, self._names.values())


def _last_word_of_path(extract: Extract) -> str:
    """Return the last word in the path of an extract's files, before any `*` or dot."""
    path = extract.files[0].lower() if extract.files else ""
    words: list[str] = re.findall(r"[a-z]\w*", re.sub(r"[*.].*", "", path))
    return words[-1] if words else "file"


def _paths_in(sql: str) -> list[tuple[int, int, str]]:
    """Return the texts in a reader's first argument with their places, if it has nothing else."""
    tokens = sqlglot.tokenize(sql, "duckdb")
    found = []
    depth = 0
    for token in tokens[2:] or tokens:
        depth += {TokenType.L_BRACKET: 1, TokenType.R_BRACKET: -1}.get(token.token_type, 0)
        if token.token_type == TokenType.STRING:
            found.append((token.start, token.end + 1, token.text))
        elif token.token_type in (TokenType.COMMA, TokenType.R_PAREN) and not depth:
            break
        elif token.text not in "[,]":
            return []
    return found


def _plain(name: str, allowed: str = "") -> str:
    """Return a name that is safe as a folder, a Dagster key and a source's column."""
    name = re.sub(rf"[^a-z0-9_{allowed}]+", "_", name.lower()).strip("_")
    return name if name[:1].isalpha() else f"n{name}"


def _unused(name: str, taken: Iterable[str]) -> str:
    """Return a name, with a number after it if it is taken."""
    taken = set(taken)
    numbered = (f"{name}_{number}" for number in count(2))
    return next(each for each in chain([name], numbered) if each not in taken)
