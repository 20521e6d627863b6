"""Finding the inputs that a table's SQL names, and writing out the views among them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from lakehouse.engine.compile.memo import Memo
from lakehouse.engine.compile.syntax import Outline
from lakehouse.errors import DeclarationError, combine, suggest
from lakehouse.quoting import identifier
from lakehouse.tables.inputs import Input, name_of
from lakehouse.tables.names import short_name
from lakehouse.tables.project import Project
from lakehouse.tables.table import Table
from lakehouse.tables.view import View


@dataclass(frozen=True)
class Expanded:
    """Some SQL that names no view, and the tables and sources that it reads."""

    sql: str
    inputs: list[str]


class Linker:
    """Works on a project's SQL by its text. `memo_of` gives the memo for a table or a view."""

    def __init__(self, project: Project, memo_of: Callable[[str], Memo]) -> None:
        self._project, self._memo_of = project, memo_of
        self._views: dict[str, Expanded] = {}

    def linked(self) -> Project:
        """Return the project with every input listed, and no view read. Raises DeclarationError."""
        tables, faults = {}, []
        declared: list[View | Table] = [
            *self._project.views.values(),
            *self._project.models.values(),
        ]
        for each in declared:
            try:
                if isinstance(each, View):
                    self.view(each.name)
                elif each.since:
                    tables[each.name] = self._dated(each)
                elif self._needs_linking(each):
                    tables[each.name] = self._table(each)
            except DeclarationError as error:
                faults.append(error.at(each.declared_at))
        if faults:
            raise combine(faults)
        return self._project.replacing(tables) if tables else self._project

    def view(self, name: str, path: tuple[str, ...] = ()) -> Expanded:
        """Return a view's query. `path` has the views through which it is read."""
        if name not in self._views:
            view = self._project.views[name]
            try:
                if name in path:
                    loop = " -> ".join([*path[path.index(name) :], name])
                    raise DeclarationError(name, f"it reads itself: {loop}. Remove one of these.")
                self._views[name] = self._expanded(name, self._outline(view), (*path, name))
            except DeclarationError as error:
                raise error.at(view.declared_at) from None
        return self._views[name]

    def _needs_linking(self, table: Table) -> bool:
        views, text = self._project.views, (table.sql or "").lower()
        reads_a_view = any(read.name in views for read in table.reads)
        return not table.reads or reads_a_view or any(short_name(name) in text for name in views)

    def _table(self, table: Table) -> Table:
        views, listed = self._project.views, {read.name for read in table.reads}
        for read in (read for read in table.reads if read.name in views):
            if table.polars or read != Input(read.table):
                fix = "Make it a table" if table.polars else "Give the window for a table behind it"
                problem = f"{read.name} is a view, which only SQL can read, as it is. {fix}."
                raise DeclarationError(table.name, problem)
        outline = self._outline(table)
        for name in sorted(listed & views.keys() - {*outline.names}):
            problem = f"its SQL never reads the input {name}. Remove it from inputs."
            raise DeclarationError(table.name, problem)
        found = self._expanded(table.name, outline, ())
        # Listed inputs are checked against the SQL later. A view brings its own along.
        behind = [n for view in outline.names if view in views for n in self.view(view).inputs]
        added = [n for n in dict.fromkeys(behind if listed else found.inputs) if n not in listed]
        kept = [each for each in table.inputs if name_of(each) not in views]
        linked = table.changed(
            sql=found.sql if behind or found.sql != outline.statement else table.sql,
            inputs=[*kept, *(name for name in added if name != table.name)],
        )
        linked.check_with_inputs()
        return linked

    def _dated(self, table: Table) -> Table:
        """Link each of a table's queries alone, with only the inputs that it names."""
        language = "sql" if table.sql else "polars"
        given = {date.min: table.sql or table.polars, **table.since}
        queries = {day: table.changed(since={}, **{language: own}) for day, own in given.items()}
        if table.polars:
            return table.changed(queries=queries)

        named = {day: {*self._outline(one).names} for day, one in queries.items()}
        for day, names in named.items():
            views = [self.view(name) for name in names & self._project.views.keys()]
            named[day] = names.union(*(view.inputs for view in views))
        anywhere = set[str]().union(*named.values())
        for day, one in queries.items():  # an input that none names stays, to be refused
            pairs = zip(one.inputs, one.arguments, strict=True)
            own = [each for each, read in pairs if read.name not in anywhere - named[day]]
            one = one.changed(inputs=own)
            queries[day] = self._table(one) if self._needs_linking(one) else one
        inputs = {
            read.name: each
            for one in queries.values()
            for each, read in zip(one.inputs, one.arguments, strict=True)
        }
        return table.changed(inputs=list(inputs.values()), queries=queries)

    def _expanded(self, owner: str, outline: Outline, path: tuple[str, ...]) -> Expanded:
        project, sql, inputs = self._project, outline.statement, []
        for name in outline.names:
            if name in project.views:
                inputs += self.view(name, path).inputs
            elif name in project.tables:
                inputs.append(name)
            else:
                raise DeclarationError(owner, self._unknown(owner, name), value=name)
        for mention in (each for each in reversed(outline.mentions) if each.name in project.views):
            text = alias = identifier(short_name(mention.name))
            if mention.role != "qualifier":
                text = f"({self.view(mention.name, path).sql})"
                text += "" if mention.role == "aliased table" else f" AS {alias}"
            sql = sql[: mention.start] + text + sql[mention.end :]
        return Expanded(sql, list(dict.fromkeys(inputs)))

    def _unknown(self, owner: str, name: str) -> str:
        known = [each for each in (*self._project.tables, *self._project.views) if each != owner]
        meant = " or ".join(each for each in known if short_name(each) == name)
        fix = f"Write {meant}." if meant else f"Add it, or fix the name. {suggest(name, known)}"
        return f"its SQL reads {name}, which is not in the project. {fix}".strip()

    def _outline(self, declared: Table | View) -> Outline:
        def read() -> Outline:
            from lakehouse.engine.compile.parsing import read_outline

            return read_outline(declared.name, str(declared.sql))

        return self._memo_of(declared.name).recall(Outline, ["outline", declared.sql], read)
