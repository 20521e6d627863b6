"""Finding the rows of suppressed people among a source's deliveries."""

from contextlib import suppress

import polars as pl
import polars.selectors as cs

from lakehouse.engine.compile.subjects import Subject
from lakehouse.engine.ingest.suppression import EXACT, SuppressionList
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.sources.chunk import DELETE, KEY, LINE, OP, PROBLEM, TOMBSTONE
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.naming import Names, plain_name
from lakehouse.sources.formats.plain_text import texts_in
from lakehouse.storage.data.parquet import scan
from lakehouse.storage.data.ranges import whole_file
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import DataFile, Delivery

_FOUND = {"row": pl.UInt32(), "_delivery": pl.String(), LINE: pl.Int64(), "person": pl.String()}
_NUMBER = r"^\s*-?[0-9.\s]*$"
_OURS = ("_delivery", PROBLEM, "_typed", OP)


class Finder:
    """Searches one source's files, each once for as long as the list stays the same."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        store: ObjectStore,
        people: SuppressionList,
        release: Release,
    ) -> None:
        self.source, self._store, self._people = workspace.project.sources[name], store, people
        self._names, subjects = Names(self.source), workspace.tables.subjects
        self.scopes = {each: scope_of(each, release) for each in subjects[name]}
        # Its columns that other sources are linked by, with the scope of each.
        self.links = {
            (each.link[1], each.kind, scope_of(each, release))
            for own in subjects.values()
            for each in own
            if each.link and each.link[0] == name
        }
        self._found: dict[tuple[str, int], pl.DataFrame] = {}
        self._owners: dict[tuple[str, str, int], str | None] = {}

    def rows_in(self, file: DataFile) -> pl.DataFrame:
        """Return the rows of all of a file of bronze that are a suppressed person's.

        The keys that other sources link to them by are suppressed from then on.
        """
        if (file.path, len(self._people)) not in self._found:
            rows = scan(self._store, [whole_file(file)])
            found = [self._search(rows, subject) for subject in self.scopes]
            both = pl.concat(found).unique("row").sort("row")
            self._found[file.path, len(self._people)] = both
        return self._found[file.path, len(self._people)]

    def lacked_by(self, delivery: Delivery) -> list[str]:
        """Return the subjects' columns that a delivery should have, and has under no known name."""
        needed = (subject.column for subject in self.scopes if self._needs(subject))
        return [name for name in needed if self._column(list(delivery.columns), name) is None]

    def link(self, kind: str, column: str, keys: pl.Series, people: pl.Series) -> None:
        """Suppress some values of a column that other sources are linked by, as some people's."""
        for scope in (s for name, own, s in self.links if (name, own) == (column, kind)):
            for value, person in zip(keys.cast(pl.String), people, strict=True):
                self._people.add(scope, value, person) if value and person else None

    def _needs(self, subject: Subject) -> bool:
        return subject.column in self._names.required and not self.source.log

    def is_mentioned_in(self, delivery: Delivery) -> bool:
        """Search the bytes of a delivery that has no rows, as far as they can be unpacked."""
        scopes = self.scopes.values()
        with suppress(UnreadableError), self._store.local_copy(delivery.raw_path) as path:
            texts = (text for piece in texts_in(path, delivery.name) for text in piece)
            return any(self._people.mentioned(scopes, text) for text in texts)
        return False

    def owners(self, subject: Subject, values: pl.Series) -> pl.Series:
        """Return the suppressed person that each value identifies, or null."""
        scope, size, found = self.scopes[subject], len(self._people), {}
        texts = values.cast(pl.String)
        for text in texts.drop_nulls().unique():
            if (scope, text, size) not in self._owners:
                self._owners[scope, text, size] = self._people.owner(scope, text)
            if person := self._owners[scope, text, size]:
                found[text] = person
        return texts.replace_strict(found, default=None, return_dtype=pl.String).alias("person")

    def _search(self, rows: pl.LazyFrame, subject: Subject) -> pl.DataFrame:
        """Return the rows that a subject ties to a suppressed person, and suppress their keys."""
        values = self._values(rows, subject)
        values = values.with_columns(self.owners(subject, values["value"]))
        found = values.drop_nulls("person").select(list(_FOUND))
        if (doubtful := values.filter(pl.col("person").is_null(), "is_doubtful")).height:
            mentions = self._mentions(rows, doubtful, self.scopes[subject])
            found = pl.concat([found, mentions]).sort("row")
        self._suppress_keys(rows, found, subject.kind)
        return found

    def _values(self, rows: pl.LazyFrame, subject: Subject) -> pl.DataFrame:
        """Return each row's value for a subject, and whether that alone says whose the row is."""
        names = rows.collect_schema().names()
        column = self._column(names, subject.column)
        value = pl.lit(None, pl.String) if column is None else column
        # Its cells may be out of place.
        is_unclear = pl.col(PROBLEM).is_not_null() if PROBLEM in names else pl.lit(False)
        is_unclear |= column is None and self._needs(subject)
        # A delete may have nothing but its key.
        is_delete = pl.col(OP).is_in([DELETE, TOMBSTONE]).fill_null(False) if OP in names else False
        is_bare = value.is_null() & is_delete
        # A value that should be a number and is not, such as `#17850`, may still have one in it.
        is_garbled = ~value.str.contains(_NUMBER) & self.source.types[subject.column].is_numeric()
        found = rows.select(
            "_delivery",
            LINE,
            value=value,
            is_unclear=is_unclear,
            is_doubtful=is_unclear | is_bare | is_garbled,
        )
        return found.with_row_index("row").collect()

    def _mentions(self, rows: pl.LazyFrame, some: pl.DataFrame, scope: str) -> pl.DataFrame:
        """Search all the cells of rows that are unclear. Of others, search the value or the key."""
        delivered = cs.string() - cs.by_name(_OURS, require_all=False)
        cells, people = _gathered(rows, some["row"]).select(delivered), []
        given = some.select("is_unclear", "value").iter_rows()
        for row, (is_unclear, value) in zip(cells.iter_rows(named=True), given, strict=True):
            texts = row.values() if is_unclear else [value or row.get(KEY)]
            people.append(self._people.mentioned([scope], "\n".join(filter(None, texts))))
        named = some.with_columns(person=pl.Series(people, dtype=pl.String))
        return named.drop_nulls("person").select(list(_FOUND))

    def _suppress_keys(self, rows: pl.LazyFrame, found: pl.DataFrame, kind: str) -> None:
        for column in {column for column, *_ in self.links} if found.height else ():
            if (keys := self._column(rows.collect_schema().names(), column)) is not None:
                values = _gathered(rows.select(keys), found["row"]).to_series()
                self.link(kind, column, values, found["person"])

    def _column(self, names: list[str], declared: str) -> pl.Expr | None:
        """Return a declared column, which an earlier reading may have under another name."""
        places = [n for n, name in enumerate(names) if declared in self._names.candidates(name)]
        return pl.coalesce(pl.nth(n).cast(pl.String) for n in places) if places else None


def finders(
    workspace: Workspace, store: ObjectStore, people: SuppressionList, release: Release
) -> dict[str, Finder]:
    """Return a finder for each source that has subjects, after those that it links to."""
    return {n: Finder(workspace, n, store, people, release) for n in workspace.tables.subjects}


def scope_of(subject: Subject, release: Release) -> str:
    """Return what a subject's values are hashed under. A rename of a linked source keeps it."""
    if subject.link is None:
        return subject.kind
    source, key = subject.link
    first_name = [source, *release.table(source).header.former_names][-1]
    scope = f"{subject.kind} by {first_name}.{plain_name(key)}"
    return scope + EXACT if subject.is_exact else scope


def _gathered(rows: pl.LazyFrame, places: pl.Series) -> pl.DataFrame:
    return rows.filter(pl.int_range(pl.len(), dtype=pl.UInt32).is_in(places.implode())).collect()
