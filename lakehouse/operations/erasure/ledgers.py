"""A ledger without an erased person's rows. Only the deliveries that had any are loaded again."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

import polars as pl
from msgspec.structs import replace

from lakehouse.engine.compile.subjects import Subject, identifying_columns
from lakehouse.engine.ingest.redactor import Redactor
from lakehouse.engine.merge.ledger import Ledger
from lakehouse.engine.merge.load import entry_code, load_entries, lookup_digests
from lakehouse.engine.merge.update import merge_partitions
from lakehouse.engine.state.transaction import LakeState, Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.operations.erasure.recorded import RecordedCode
from lakehouse.storage.data.packs import repack
from lakehouse.storage.data.parquet import in_pieces, ledger_folder, scan, write_rows, write_stream
from lakehouse.storage.data.ranges import by_file
from lakehouse.storage.data.sizes import PIECE_BYTES
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.sources import Sources
from lakehouse.storage.records import DataFile, LedgerEntry, MergedPartition, encode
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import PartitionKey


class NoCodeError(Exception):
    """A ledger has to be worked on, and no code for it can be loaded."""


class LedgerEraser:
    """Edits the ledgers of one release after another. What they share is worked out once."""

    def __init__(
        self, code: RecordedCode, redactors: Mapping[str, Redactor], store: ObjectStore
    ) -> None:
        self._code, self._redactors, self._store = code, redactors, store
        self._entries: dict[Hashable, LedgerEntry] = {}
        self._merged: dict[Hashable, MergedPartition | None] = {}
        self._deliveries: dict[str, set[str]] = {}  # that have rows in a file, by its path
        self._pruned: dict[Hashable, DataFile | None] = {}
        self._repacked: dict[tuple[DataFile, ...], dict[DataFile, DataFile]] = {}
        self._columns: dict[tuple[str, str], list[tuple[Subject, str]]] = {}
        self.unsearched: set[str] = set()  # tables whose expired rows do not say whose they are

    def erase(self, edit: Transaction, name: str) -> bool:
        """Bring a table's ledger into line with its edited inputs, and say if that changed it."""
        was, sources = edit.base.table(name), edit.base.table(name).header.sources
        old, new = (Sources(lake, sources).deliveries for lake in (edit.base, edit))
        lookups = [self._lookups(edit, name, lake) for lake in (edit.base, edit)]
        is_touched = any(edit.table(each) is not edit.base.table(each) for each in sources)
        entries = {k: e for k, e in was.entries.items() if k in new or not is_touched}
        outdated: dict[str, Hashable] = {
            key: (name, key, entry.code, new[key].reading, *lookups[1])
            for key, entry in entries.items()
            if entry.code and key in new and not new[key].expired
            if old[key].reading != new[key].reading or lookups[0] != lookups[1]
        }
        if todo := {memo: new[key] for key, memo in outdated.items() if memo not in self._entries}:
            context = self._code.replaying(self._workspace(edit, name), edit)
            # In files like the old ones, which earlier releases can take whole.
            loaded = load_entries(context, name, todo, kind=lambda key: entries[key].files)
            self._entries |= {memo: loaded[delivery.key] for memo, delivery in todo.items()}
        for key, entry in entries.items():
            if key in outdated:
                entries[key] = replace(
                    self._entries[outdated[key]], counts=entry.counts, skipped=entry.skipped
                )
            elif entry.files and key in new and new[key].expired:
                entries[key] = self._filtered(edit, name, entry)
        if entries == was.entries and not is_touched:
            return False
        edit.update(name, entries=entries)
        self._merge(edit, name, lookups[1])
        self._prune(edit, name)
        return edit.table(name) != was

    def _lookups(self, edit: Transaction, name: str, lake: LakeState) -> list[str]:
        latest = self._code.of_table(edit.base, name)[:1]
        windows = (window for built in latest for window in built.code.inputs)
        return [
            lake.table(w.name).digest_of(w.columns) for w in windows if layer_of(w.name) != "bronze"
        ]

    def _workspace(self, edit: Transaction, name: str) -> Workspace:
        """Return the code that loaded a ledger, or else any that has built its table."""
        was, working = edit.base.table(name), self._code.working
        deliveries = Sources(edit.base, was.header.sources).deliveries
        entry = next((e for e in was.entries.values() if e.code and e.key in deliveries), None)

        def candidates() -> Iterator[Workspace]:
            yield working
            built = (each for each in self._code.of_table(edit.base, name) if each.table == name)
            yield from filter(None, map(self._code.workspace, built))

        others = []
        for each in candidates():
            if (
                name in each.project.models
                and each.project.models[name].sources == was.header.sources
            ):
                table = each.tables.model(name)
                digests = lookup_digests(table, edit.base)
                if entry and entry.code == entry_code(
                    table, deliveries[entry.key], entry.arrival, digests
                ):
                    return each
                others += [each] if table.header.columns == was.header.columns else []
        if not others:
            raise NoCodeError
        return others[-1]

    def _filtered(self, edit: Transaction, name: str, entry: LedgerEntry) -> LedgerEntry:
        """Take rows out of an expired delivery's entry, by the columns that say whose they are."""
        source, delivery = Sources(edit, edit.table(name).header.sources).origin(entry.key)
        if (redactor := self._redactors.get(source)) is None:
            return entry
        if (memo := (name, entry.key, entry.files)) not in self._entries:
            ledger, own = Ledger(edit.base.table(name), self._store), []
            for rows in map(pl.LazyFrame.collect, ledger.pieces([entry], PIECE_BYTES)):
                is_gone = rows["_line"].is_in(list(redactor.lines[delivery.key]))
                for subject, column in self._identifying(name, source):
                    if column in rows:
                        is_gone |= redactor.finder.owners(subject, rows[column]).is_not_null()
                own.append(rows.filter(~is_gone))
            kept = pl.concat(own)
            self._entries[memo] = (
                entry if kept.height == entry.rows else self._entry_of(name, entry, kept)
            )
        return replace(self._entries[memo], counts=entry.counts, skipped=entry.skipped)

    def _entry_of(self, name: str, entry: LedgerEntry, rows: pl.DataFrame) -> LedgerEntry:
        counts = {
            PartitionKey.parse(k): n for k, n in sorted(rows["_partition"].value_counts().rows())
        }
        return replace(
            entry,
            files=(write_rows(self._store, ledger_folder(name), rows),) if rows.height else (),
            index=(),
            partitions=counts,
            oldest={key: at for key, at in entry.oldest.items() if key in counts},
            unnested=entry.unnested and rows.height - rows["_line"].n_unique(),
        )

    def _identifying(self, name: str, source: str) -> list[tuple[Subject, str]]:
        tables = self._code.working.tables
        if (name, source) not in self._columns:
            found = identifying_columns(name, tables.subjects, tables) if name in tables else []
            self._columns[name, source] = [(s, c) for origin, s, c in found if origin == source]
        self.unsearched |= set() if self._columns[name, source] else {name}
        return self._columns[name, source]

    def _merge(self, edit: Transaction, name: str, lookups: list[str]) -> None:
        """Merge the partitions that lost a row, and those where one may have hidden another."""
        was, now = edit.base.table(name), edit.table(name)
        pairs = ((entry, now.entries.get(key)) for key, entry in was.entries.items())
        changed = [e for old, new in pairs if old != new for e in (old, new) if e and e.counts]
        keys = {key for entry in changed for key in (*entry.partitions, entry.arrival)}
        for key, own in was.merged.items() if changed else ():
            may_be_closed = own.quarantined > sum(own.invalid.values())
            keys |= {key} if own.superseded or own.reversals or may_be_closed else set()
        memos = {key: (name, key, encode(was.merged.get(key)), *lookups) for key in keys}
        if todo := [key for key in keys if memos[key] not in self._merged]:
            context = self._code.replaying(self._workspace(edit, name), edit)
            found, _ = merge_partitions(context, name, was, todo)
            self._merged |= {memos[key]: found.get(key) for key in todo}
        merged = {**was.merged, **{key: self._merged[memos[key]] for key in keys}}
        edit.update(name, merged={key: own for key, own in merged.items() if own})

    def _prune(self, edit: Transaction, name: str) -> None:
        """Leave each file that holds rows which no record points at, as they may be anyone's."""
        state, users = edit.table(name), defaultdict(set)
        for entry in state.entries.values():
            for file in (*entry.files, *entry.index):
                users[file].add(entry.key)
        moved: dict[DataFile, DataFile | None] = {
            file: self._only(file, frozenset(keys)) for file, keys in users.items()
        }

        def now(files: tuple[DataFile, ...]) -> tuple[DataFile, ...]:
            return tuple(filter(None, map(moved.__getitem__, files)))

        entries = {
            k: replace(e, files=now(e.files), index=now(e.index)) for k, e in state.entries.items()
        }
        packs = by_file(own.exceptions for own in state.merged.values() if own.exceptions)
        for ranges in map(tuple, packs.values()):
            if sum(file.rows for file in ranges) < ranges[0].pack_rows:
                if ranges not in self._repacked:
                    self._repacked[ranges] = repack(
                        self._store, ledger_folder(name, "exceptions"), [ranges]
                    )
                moved |= self._repacked[ranges]
        merged = {
            key: replace(own, exceptions=moved[own.exceptions])
            if own.exceptions and own.exceptions in moved
            else own
            for key, own in state.merged.items()
        }
        edit.update(name, entries=entries, merged=merged)

    def _only(self, file: DataFile, keys: frozenset[str]) -> DataFile | None:
        """Return a file of a ledger or its index, with only the rows of some deliveries."""
        store = self._store
        if file.path not in self._deliveries:
            distinct = scan(store, [file]).select("_delivery").unique().collect()
            self._deliveries[file.path] = set(distinct.to_series())
        if self._deliveries[file.path] <= keys:
            return file
        if (file.path, keys) not in self._pruned:
            is_kept = pl.col("_delivery").is_in(list(keys))
            pieces = (
                scan(store, own).filter(is_kept).collect() for own in in_pieces([file], PIECE_BYTES)
            )
            self._pruned[file.path, keys] = write_stream(
                store, file.path.rpartition("/")[0], pieces
            )
        return self._pruned[file.path, keys]
