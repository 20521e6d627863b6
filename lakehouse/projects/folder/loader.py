"""Making a project's declarations from the files in its folder."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from lakehouse.errors import DeclarationError, FileLine, suggest
from lakehouse.projects.folder import SETTINGS, settings_file
from lakehouse.projects.folder.documents import MisfitError, read_text, read_yaml
from lakehouse.projects.folder.files import LAYERS, files_by_table, python_files, warn_of_strays
from lakehouse.projects.folder.forms import FORMS
from lakehouse.projects.folder.places import Places
from lakehouse.projects.python import FindFaults, add_to_path, importing, with_all_faults
from lakehouse.tables.faults import declaring_at, makes_declaration
from lakehouse.tables.indicator import indicator
from lakehouse.tables.names import INDICATORS, layer_of, short_name
from lakehouse.tables.project import Project
from lakehouse.tables.source import Source
from lakehouse.tables.table import Table
from lakehouse.tables.view import View

Declared = Table | Source | View


def load_folder(folder: Path, find_faults: FindFaults = lambda _: ([], [])) -> Project:
    """Return the project in a folder. An error reports every faulty declaration, with its line."""
    folder = folder.absolute()
    warn_of_strays(folder)
    return with_all_faults(str(folder), lambda: Folder(folder).project(), find_faults)


class Folder:
    """Reads a folder's files once, and keeps their bytes for the release to record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.contents: dict[str, bytes] = {}
        self._files = files_by_table(path)

    def project(self) -> Project:
        if not (declared := self.declarations()):
            problem = "it has no tables. Add a query as silver/NAME.sql or gold/NAME.sql."
            raise DeclarationError(str(self.path), problem)
        with self.settings() as arguments:
            return Project(declared, **arguments).loaded_from(SETTINGS[0], self.contents, self.path)

    @contextmanager
    def settings(self) -> Iterator[dict[str, Any]]:
        """Yield the project's arguments. What is declared meanwhile is declared in their file."""
        file = settings_file(self.path)
        assert file is not None
        with self._declaring("Project", "project", {"yaml": file}) as (arguments, _):
            yield arguments

    def declarations(self) -> list[Declared]:
        """Return the sources, tables and views, those in Python included."""
        indicators = [name for name in self._files if layer_of(name) == INDICATORS]
        found = [self._declared(name, {}) for name in self._files if name not in indicators]
        found += self._in_python()
        tables = {each.name: each for each in found}
        return [*found, *(self._declared(name, tables) for name in indicators)]

    @makes_declaration
    def _declared(self, name: str, tables: Mapping[str, Any]) -> Declared:
        files, layer = self._files[name], layer_of(name)
        kind = {"bronze": "source", INDICATORS: "indicator"}.get(layer, "table")
        if ("sql" in files) != (kind == "table"):
            file = files.get("sql") or min(files.values())
            raise self._misplaced(name).at(FileLine(str(file), 1))
        dated = {day: path for day, path in files.items() if day not in ("sql", "yaml")}
        if dated and kind != "table":
            raise self._misplaced(name).at(FileLine(str(min(dated.values())), 1))
        with self._declaring(name, kind, files) as (arguments, sql):
            if kind == "source":
                return Source(name, **arguments)
            if kind == "indicator":
                if (table := arguments.pop("table")) not in tables:
                    problem = f"there is no table {table}. {suggest(table, tables)}"
                    raise DeclarationError(name, problem, value=table)
                return indicator(short_name(name), tables[table], **arguments)
            if dated:
                arguments["since"] = {
                    d: read_text(name, p, self._read(p)) for d, p in dated.items()
                }
            if not arguments.pop("view"):
                return Table(name, sql=sql, **arguments)
            if others := arguments.keys() - {"description"}:
                setting = min(others)
                problem = "a view takes only a description. Remove the rest, or make it a table."
                raise DeclarationError(name, problem, value=setting.replace("schema", "columns"))
            return View(name, sql=sql, **arguments)

    def _misplaced(self, name: str) -> DeclarationError:
        has_query = self._files[name].keys() != {"yaml"}
        if has_query and layer_of(name) in ("bronze", INDICATORS):
            problem = f"{layer_of(name)}/ holds only YAML. Move the query to silver/ or gold/."
        elif has_query:
            problem = f"it has a query from a date, and no {short_name(name)}.sql for before that."
        else:
            queries = [other for other, files in self._files.items() if "sql" in files]
            problem = f"there is no {short_name(name)}.sql for this YAML. {suggest(name, queries)}"
        return DeclarationError(name, problem)

    @contextmanager
    def _declaring(
        self, subject: str, kind: str, files: Mapping[str, Path]
    ) -> Iterator[tuple[dict[str, Any], str]]:
        """Yield some files' arguments and SQL. What is declared meanwhile is declared in them."""
        query, file = files.get("sql"), files.get("yaml")
        sql = read_text(subject, query, self._read(query)) if query else ""
        node = read_yaml(subject, file, self._read(file)) if file else None
        with declaring_at(place := Places(query, sql, file, node).top):
            try:
                yield FORMS[kind].read(node, f"the {kind}"), sql
            except MisfitError as error:
                fault = DeclarationError(subject, str(error))
                raise fault.at(FileLine(str(file), error.line)) from None
            except DeclarationError as error:
                raise error.at(place) from None

    def _read(self, path: Path) -> bytes:
        content = self.contents[path.relative_to(self.path).as_posix()] = path.read_bytes()
        return content

    def _in_python(self) -> list[Declared]:
        """Import the layers' .py files, and return what they declare at their top level."""
        if not (files := python_files(self.path)):
            return []
        self._serve_layers()
        found: list[Any] = []
        for file in files:
            self._read(file)
            with importing(str(self.path)):
                name = ".".join(file.relative_to(self.path).with_suffix("").parts)
                values = vars(importlib.import_module(name)).values()
            for value in values:
                found += value if isinstance(value, list | tuple) else [value]
        return [each for each in found if isinstance(each, Declared)]

    def _serve_layers(self) -> None:
        """Make each layer's folder a package, in place of any other project's."""
        add_to_path(self.path)
        for name in [name for name in sys.modules if name.partition(".")[0] in LAYERS]:
            del sys.modules[name]
        for layer in LAYERS:
            sys.modules[layer] = module_from_spec(ModuleSpec(layer, None, is_package=True))
            sys.modules[layer].__path__.append(str(self.path / layer))
        importlib.invalidate_caches()
