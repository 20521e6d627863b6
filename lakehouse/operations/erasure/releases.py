"""A release as it would be had an erased person's rows never been delivered."""

from contextlib import ExitStack

from msgspec.structs import replace

from lakehouse.engine.build.rename import move_files
from lakehouse.engine.commit.packs import left_of_packs, substitute
from lakehouse.engine.ingest.finder import finders
from lakehouse.engine.ingest.redactor import Redactor
from lakehouse.engine.ingest.suppression import SuppressionList
from lakehouse.engine.materialize.strategies.raw import listing_of
from lakehouse.engine.plan.fingerprints import delivery_hashes
from lakehouse.engine.state.deliveries import deliveries_by_day
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.operations.erasure.ledgers import LedgerEraser, NoCodeError
from lakehouse.operations.erasure.links import find_linked_keys
from lakehouse.operations.erasure.partitions import PartitionEraser
from lakehouse.operations.erasure.recorded import RecordedCode
from lakehouse.storage.data.packs import repack
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import DataFile
from lakehouse.tables.names import layer_of


class ReleaseEraser:
    """An edit for one release after another. It changes nothing in one that is already clean."""

    def __init__(
        self,
        workspace: Workspace,
        people: SuppressionList,
        store: ObjectStore,
        erasure: str,
        resources: ExitStack,
    ) -> None:
        self._store = store
        self._code = RecordedCode(workspace, resources)
        current = workspace.current_release()
        own = finders(workspace, store, people, current)
        self.redactors = {name: Redactor(finder, store, erasure) for name, finder in own.items()}
        self._declared = set(workspace.project.sources)
        for name in workspace.project.sources:
            former_names = current.table(name).header.former_names
            self._declared.update(former_names)
            if name in own:
                self.redactors |= dict.fromkeys(former_names, self.redactors[name])
        self.ledgers = LedgerEraser(self._code, self.redactors, store)
        self.partitions = PartitionEraser(self._code)
        self.retired: set[str] = set()  # sources that some release has, and the project does not
        self.unlinked: set[str] = set()  # sources whose expired rows no longer tell whose a key is
        self._repacked: dict[tuple[DataFile, ...], dict[DataFile, DataFile]] = {}

    def find_linked_keys(self, release: Release) -> None:
        """Search a release's deliveries, so that the keys which link to a person are known."""
        own = {name: redactor.finder for name, redactor in self.redactors.items()}
        self.unlinked |= find_linked_keys(self._code.working.tables, release, own)
        sources = {name for name in release.manifest.tables if layer_of(name) == "bronze"}
        self.retired |= sources - self._declared

    def work_ahead(self, latest: Release) -> None:
        """Edit the latest release, and keep only what that built.

        Most of an earlier release's partitions are still in it, and are far quicker to build
        together. One is taken from here only if its inputs turn out to be the same.
        """
        self._edit(latest)
        self.partitions.removed.clear()

    def __call__(self, release: Release) -> dict[str, TableState]:
        edit = self._edit(release)
        move_files(edit)
        for name in edit.tables:
            self._mend_packs(edit, name)
        self.partitions.remember(edit)
        return edit.tables

    def _edit(self, release: Release) -> Transaction:
        edit = Transaction(release, self._store)
        touched, broken = set[str](), set[str]()  # the second have lost partitions
        for name, parents in self._in_order(release).items():
            if layer_of(name) == "bronze":
                if name in self.redactors and self._erase_deliveries(edit, name):
                    touched.add(name)
                continue
            is_touched, can_build = not touched.isdisjoint(parents), broken.isdisjoint(parents)
            try:
                if release.table(name).entries and self.ledgers.erase(edit, name):
                    is_touched = True
            except NoCodeError:
                edit.update(name, entries={}, merged={})
                is_touched, can_build = True, False
            if self.partitions.erase(edit, name, is_touched=is_touched, can_build=can_build):
                broken.add(name)
            if is_touched or name in edit.tables:
                touched.add(name)
        return edit

    def _in_order(self, release: Release) -> dict[str, set[str]]:
        """Return each table after those that it was built from, with their names."""
        headers, found = release.manifest.tables, dict[str, set[str]]()
        present = {old: name for name in headers for old in headers[name].former_names}

        def add(name: str, path: set[str]) -> None:
            codes = () if layer_of(name) == "bronze" else self._code.of_table(release, name)
            named = {read.table for built in codes for read in built.code.reads}
            named |= {*headers[name].sources}
            parents = {n if n in headers else present.get(n, "") for n in named} & headers.keys()
            for parent in sorted(parents - path):
                if parent not in found:
                    add(parent, path | {parent})
            found[name] = parents - {name}

        for name in headers:
            if name not in found:
                add(name, {name})
        return found

    def _erase_deliveries(self, edit: Transaction, name: str) -> bool:
        """Redact a source's deliveries and list them again. Returns whether any had the person."""
        was, redactor = edit.table(name), self.redactors[name]
        deliveries = {key: redactor.redacted(each) for key, each in was.deliveries.items()}
        changed = {each.day for key, each in deliveries.items() if each != was.deliveries[key]}
        if not changed:
            return False
        edit.update(name, deliveries=deliveries)
        days, inputs = deliveries_by_day(edit.table(name)), delivery_hashes(edit.table(name))
        parts = []
        for day in changed & was.published.keys():
            old = was.published[day]
            new = listing_of(days[day], replace(old.fingerprint, inputs=inputs[day]))
            new = replace(new, release=old.release, published_at=old.published_at)
            parts.append(replace(was.partitions[day], published=new))
        edit.put(name, parts)
        return True

    def _mend_packs(self, edit: Transaction, name: str) -> None:
        """Copy the rest of each pack that has lost a range, so that nothing needs the pack."""
        moved: dict[DataFile, DataFile] = {}
        for run in map(tuple, left_of_packs(edit, name)):
            if run not in self._repacked:
                self._repacked[run] = repack(self._store, table_folder(name), [run])
            moved |= self._repacked[run]
        substitute(edit, name, moved)
