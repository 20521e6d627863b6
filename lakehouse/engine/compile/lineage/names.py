"""Name resolution inside a SELECT."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from lakehouse.engine.compile.lineage.origin import UNKNOWN, Origin, Relation, merged

Ctes = Mapping[str, Relation]


@dataclass
class Names:
    """The tables, columns, aliases and windows that are in scope in one SELECT."""

    outer: "Names | None" = None  # of the query that this one is inside
    ctes: Ctes = field(default_factory=dict)
    sources: list[tuple[str, Relation]] = field(default_factory=list)  # each under its alias
    qualified: dict[str, Relation] = field(default_factory=dict)  # those, as `schema.table`
    joined: dict[str, Origin] = field(default_factory=dict)  # columns that USING has made one
    aliases: dict[str, Origin] = field(default_factory=dict)
    windows: dict[str, exp.Window] = field(default_factory=dict)
    bound: set[str] = field(default_factory=set)  # by a list comprehension

    def find(self, parts: Sequence[str]) -> Origin:
        """Resolve `schema.table.column.field`, in which every part but the column is optional."""
        parts = [part.lower() for part in parts]
        if parts[0] in self.bound:
            return Origin()
        for start in range(min(len(parts) - 1, 3), 0, -1):
            full = self.qualified.get(".".join(parts[max(0, start - 2) : start]))
            if relation := full or self.source(parts[start - 1]):
                name = parts[start]
                if found := relation.listed(name) or (relation.others and relation.others(name)):
                    return found if start == len(parts) - 1 else merged([found])
        if found := self._unqualified(parts[0], is_bare=len(parts) == 1):
            return found if len(parts) == 1 else merged([found])
        return self.outer.find(parts) if self.outer else UNKNOWN

    def source(self, alias: str) -> Relation | None:
        """Return the source that has an alias, or None."""
        return next((relation for name, relation in self.sources if name == alias.lower()), None)

    def star(self, alias: str = "") -> Iterator[tuple[str, str, Origin]]:
        """Yield the source's alias, name and origin of each column of `*` or `alias.*`."""
        shown = set()
        for source, relation in self.sources:
            for name, origin in relation.columns if alias.lower() in ("", source) else ():
                if alias or name.lower() not in self.joined:
                    yield source, name, origin
                elif name.lower() not in shown:
                    shown.add(name.lower())
                    yield source, name, self.joined[name.lower()]

    def may_have(self, name: str) -> bool:
        """Return whether a source here or in an outer query may have a column."""
        has = any(relation.others or relation.listed(name) for _, relation in self.sources)
        return has or (self.outer is not None and self.outer.may_have(name))

    def unlisted(self, alias: str = "") -> list[Relation]:
        """Return the sources whose columns are not all known."""
        return [r for name, r in self.sources if r.others and alias.lower() in ("", name)]

    def matching(self, pattern: exp.Expr) -> list[tuple[str, Origin]] | None:
        """Return the columns that COLUMNS(pattern) expands to, or None if they are unknown."""
        columns = [(name, origin) for _, name, origin in self.star()]
        if self.unlisted():
            return None
        if pattern.is_string:
            try:
                return [column for column in columns if re.search(pattern.name, column[0])]
            except re.error:
                return None
        if isinstance(pattern, exp.Star) and not any(map(pattern.args.get, ("replace", "rename"))):
            left_out = {column.name.lower() for column in pattern.args.get("except_") or ()}
            return [column for column in columns if column[0].lower() not in left_out]
        return None

    def _unqualified(self, name: str, *, is_bare: bool) -> Origin | None:
        listed = (relation.listed(name) for _, relation in self.sources)
        if found := self.joined.get(name) or next(filter(None, listed), None):
            return found
        unlisted = self.unlisted()
        if name in self.aliases:
            # With a table whose columns are not known, it may as well be one of those.
            return merged([self.aliases[name], UNKNOWN]) if unlisted else self.aliases[name]
        if is_bare and (row := self.source(name)):
            return UNKNOWN if row.others else merged(origin for _, origin in row.columns)
        if not unlisted or (not is_bare and self.outer and self.outer.source(name)):
            return None
        if self.outer and self.outer.may_have(name):
            return UNKNOWN
        others = unlisted[0].others
        return others(name) if others and len(unlisted) == 1 else UNKNOWN
