"""A release as it would be had an erased person's rows never been delivered.

Each partition is built again in the release that first had it, from that release's inputs and with
its recorded code. Later releases take the result, so they must be edited in order.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Set
from contextlib import ExitStack
from functools import cache, partial
from typing import cast

from msgspec.structs import replace

from lakehouse.contracts.masking import masked_verdict, without_values
from lakehouse.engine.build.rename import move_files
from lakehouse.engine.commit.packs import left_of_packs, substitute
from lakehouse.engine.ingest.finder import finders
from lakehouse.engine.ingest.redactor import Redactor
from lakehouse.engine.ingest.suppression import SuppressionList
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.materialize.strategies.raw import listing_of
from lakehouse.engine.plan.fingerprints import InputHashes, delivery_hashes
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.deliveries import deliveries_by_day
from lakehouse.engine.state.transaction import LakeState, Transaction
from lakehouse.engine.workspace.provenance import calendar_of, input_hashes
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.operations.erasure.ledgers import LedgerEraser, NoCodeError
from lakehouse.operations.erasure.links import find_linked_keys
from lakehouse.operations.erasure.recorded import Built, RecordedCode
from lakehouse.storage.data.packs import repack
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import DataFile, Fingerprint, Hold, Outcome, Partition, Version
from lakehouse.tables.names import layer_of
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.verdict import Verdicts

_HAS_FAILURE = b'"passed":false'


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
        self._store, self._log = store, workspace.log
        self._code = RecordedCode(workspace, resources)
        current = workspace.current_release()
        own = finders(workspace, store, people, current)
        self.redactors = {name: Redactor(finder, store, erasure) for name, finder in own.items()}
        for name, redactor in list(self.redactors.items()):
            self.redactors |= dict.fromkeys(current.table(name).header.former_names, redactor)
        self.ledgers = LedgerEraser(self._code, self.redactors, store)
        self._declared = {
            each
            for n in workspace.project.sources
            for each in (n, *current.table(n).header.former_names)
        }
        self.retired: set[str] = set()  # sources that some release has, and the project does not
        self.unlinked: set[str] = set()  # sources whose expired rows no longer tell whose a key is
        self.suspects: set[str] = set()  # raw files that mention someone outside their rows
        self.removed: dict[str, set[PartitionKey]] = defaultdict(set)  # as they could not be built
        self._clean: dict[tuple[str, PartitionKey, int], Partition] = {}  # by who built its rows
        self._repacked: dict[tuple[DataFile, ...], dict[DataFile, DataFile]] = {}

    def find_linked_keys(self, release: Release) -> None:
        """Search a release's deliveries, so that the keys which link to a person are known."""
        own = {name: redactor.finder for name, redactor in self.redactors.items()}
        self.unlinked |= find_linked_keys(self._code.working.tables, release, own)
        sources = {name for name in release.manifest.tables if layer_of(name) == "bronze"}
        self.retired |= sources - self._declared

    def __call__(self, release: Release) -> dict[str, TableState]:
        edit, touched, broken = Transaction(release, self._store), set[str](), set[str]()
        for name, parents in self._in_order(release).items():
            if name in self.redactors:
                touched |= {name} if self._source(edit, name) else set()
            elif layer_of(name) != "bronze":
                is_touched = not touched.isdisjoint(parents)
                is_whole = broken.isdisjoint(parents)
                try:
                    is_touched |= bool(release.table(name).entries) and self.ledgers.erase(
                        edit, name
                    )
                except NoCodeError:
                    edit.update(name, entries={}, merged={})
                    is_touched, is_whole = True, False
                broken |= {name} if self._table(edit, name, is_touched, is_whole) else set()
                touched |= {name} if is_touched or name in edit.tables else set()
        move_files(edit)
        for name in edit.tables:
            self._mend_packs(edit, name)
        for name, header in release.manifest.tables.items():
            for key, part in edit.table(name).partitions.items():
                own = part.published
                if own and (own.release < release.number or not release.manifest.environment):
                    self._clean[header.name_in(own.release) or name, key, own.release] = part
        return edit.tables

    def _in_order(self, release: Release) -> dict[str, set[str]]:
        """Return each table after those that it was built from, with their names."""
        headers, found = release.manifest.tables, dict[str, set[str]]()
        present = {old: name for name in headers for old in headers[name].former_names}

        def add(name: str, path: set[str]) -> None:
            codes = () if layer_of(name) == "bronze" else self._code.of_table(release, name)
            named = {read.table for built in codes for read in built.code.reads}
            named |= {*headers[name].sources}
            parents = {n if n in headers else present.get(n, "") for n in named} & headers.keys()
            for parent in sorted(parents - found.keys() - path):
                add(parent, path | {parent})
            found.setdefault(name, parents - {name})

        for name in headers:
            add(name, {name}) if name not in found else None
        return found

    def _source(self, edit: Transaction, name: str) -> bool:
        """Redact a source's deliveries and list them again. Returns whether any had the person."""
        was, redactor = edit.table(name), self.redactors[name]
        deliveries = {
            key: redactor.redacted(delivery, is_suspect=delivery.raw_path in self.suspects)
            for key, delivery in was.deliveries.items()
        }
        if deliveries == was.deliveries:
            return False
        edit.update(name, deliveries=deliveries)
        days, inputs = deliveries_by_day(edit.table(name)), delivery_hashes(edit.table(name))
        parts = []
        for day in {
            d.day for key, d in deliveries.items() if d != was.deliveries[key]
        } & was.published.keys():
            old = was.published[day]
            new = listing_of(days[day], replace(old.fingerprint, inputs=inputs[day]))
            new = replace(new, release=old.release, published_at=old.published_at)
            parts.append(replace(was.partitions[day], published=new))
        edit.put(name, parts)
        return True

    def _table(self, edit: Transaction, name: str, is_touched: bool, is_whole: bool) -> bool:
        """Edit a table's partitions. Returns whether it lost one that could not be built again."""
        release, state, unseen = edit.base, edit.table(name), defaultdict(list)
        parts = []
        for key, version in state.published.items():
            origin = state.header.name_in(version.release) or name, key, version.release
            is_own = release.manifest.environment and version.release == release.number
            if is_own or (clean := self._clean.get(origin)) is None:
                unseen[version.release, version.fingerprint.code].append(key)
            elif clean.published and _rows(clean.published) != _rows(version):
                part = _with_rows(state.partitions[key], clean.published)
                is_approved = clean.approves(clean.published.fingerprint)
                parts.append(replace(part, approved=clean.approved) if is_approved else part)
        edit.put(name, parts)
        if not (is_touched or parts):
            return False

        has_lost = False
        for (number, code), keys in (
            sorted(unseen.items(), key=lambda each: min(each[1])) if is_touched else ()
        ):
            built = self._code.built(release, name, number)
            has_lost |= self._build_again(
                edit, name, sorted(keys), built, code, is_whole and not has_lost
            )
        self._carry_decisions(edit, name)
        return has_lost

    def _build_again(
        self,
        edit: Transaction,
        name: str,
        keys: list[PartitionKey],
        built: Built | None,
        code: str,
        is_whole: bool,
    ) -> bool:
        """Build those of some partitions that may hold the person. Returns whether any is lost."""
        was, calendar = edit.base.table(name), calendar_of(edit.base)
        if built is None or built.table != name:
            return self._build_with_working_code(edit, name, keys, is_whole)
        recorded = built.code.having(code)

        def inputs(lake: LakeState) -> InputHashes:
            return input_hashes(name, recorded, built.header, lake, calendar)

        before, after = inputs(edit.base), inputs(edit)
        # Nothing says what a partition read if its inputs have moved on, or were not derived.
        doubtful = {
            key for key in keys if was.published[key].fingerprint.inputs != before.get(key, "")
        }
        is_legacy = not built.header.sources and not was.published[keys[0]].has_derived_windows
        is_refolded = recorded.has_history and edit.table(name).entries != was.entries
        todo = [
            k
            for k in keys
            if is_legacy or is_refolded or k in doubtful or before.get(k) != after.get(k)
        ]
        if not todo:
            return False
        if not is_whole or (workspace := self._code.workspace(built)) is None:
            return self._build_with_working_code(edit, name, todo, is_whole)

        has_lost = False
        context = self._code.replaying(workspace, edit)
        for some in (
            ([key] for key in keys if key >= todo[0]) if recorded.reads_previous else [todo]
        ):
            after = inputs(edit) if recorded.reads_previous else after
            wanted = {
                k: replace(was.published[k].fingerprint, inputs=after.get(k, "")) for k in some
            }
            if has_lost:
                self._remove(edit, name, some)
            elif some[0] in todo or wanted[some[0]] != was.published[some[0]].fingerprint:
                has_lost = self._materialize(context, name, wanted, doubtful)
        return has_lost

    def _build_with_working_code(
        self, edit: Transaction, name: str, keys: list[PartitionKey], is_whole: bool
    ) -> bool:
        """Stand in for code that cannot be loaded. Only the current release may use today's."""
        working, release = self._code.working, edit.base
        is_current = (
            release.number == self._log.latest_number() and not release.manifest.environment
        )
        table = working.tables.get(name) if is_whole and is_current else None
        if table is None or table.has_other_columns(edit.table(name)) or table.windows.previous:
            self._remove(edit, name, keys)
            return True
        context = self._code.replaying(working, edit)
        wanted = strategy_for(table).fingerprints(edit, context.calendar)
        self._remove(edit, name, [key for key in keys if key not in wanted])
        return self._materialize(
            context, name, {k: wanted[k] for k in keys if k in wanted}, set(keys)
        )

    def _materialize(
        self,
        context: Context,
        name: str,
        wanted: Mapping[PartitionKey, Fingerprint],
        doubtful: Set[PartitionKey],
    ) -> bool:
        """Put new rows in the place of some partitions'. Returns whether a check held any."""
        edit, strategy = context.transaction, strategy_for(context.tables[name])

        def built(
            keys: list[PartitionKey], approved: Container[PartitionKey]
        ) -> dict[PartitionKey, Outcome]:
            parts = (edit.table(name).partitions[key] for key in keys if key in approved)
            edit.put(name, [replace(part, approved=wanted[part.key].value) for part in parts])
            steps = [Step(name, key, "build", "an erasure", wanted[key]) for key in keys]
            return dict(zip(keys, strategy.materialize(context, steps), strict=True))

        state = edit.table(name)
        approved = {
            k
            for k in wanted.keys() - doubtful
            if state.partitions[k].approves(state.published[k].fingerprint)
        }
        outcomes = built(list(wanted), approved)
        if state.header.sources:  # fewer good rows raise the share of bad ones, and harm no other
            held = [k for k, o in outcomes.items() if isinstance(o, Hold) and k not in doubtful]
            outcomes |= built(held, held)
        state, lost, parts = edit.table(name), [], []
        for key, outcome in outcomes.items():
            if isinstance(outcome, Version):
                shown, own = state.published[key], state.merged.get(key)
                firsts = {
                    d: shown.first_published.get(d, shown.release)
                    for d in (own.deliveries if own else ())
                }
                parts.append(
                    _with_rows(
                        state.partitions[key],
                        replace(outcome, first_published=firsts, earlier=None),
                    )
                )
            else:
                lost.append(key)
        edit.put(name, parts)
        self._remove(edit, name, lost)
        return bool(lost)

    def _remove(self, edit: Transaction, name: str, keys: list[PartitionKey]) -> None:
        self.removed[name].update(keys)
        edit.put(name, [replace(edit.table(name).partitions[key], published=None) for key in keys])

    def _carry_decisions(self, edit: Transaction, name: str) -> None:
        """Have holds, approvals and rollbacks follow their fingerprints, and drop every sample."""
        state, calendar = edit.table(name), calendar_of(edit.base)

        @cache
        def hashes() -> list[tuple[str, InputHashes, InputHashes]]:
            codes = ((b, code) for b in self._code.ever(name) for code in b.code.dated or [b.code])
            of = partial(input_hashes, name, calendar=calendar)
            return [(c.hash, of(c, b.header, edit.base), of(c, b.header, edit)) for b, c in codes]

        def followed(key: PartitionKey, value: str) -> str:
            pairs = (
                [Fingerprint(code, own.get(key, ""), "").value for own in (before, after)]
                for code, _, _ in hashes()
                for _, before, after in hashes()
            )
            return next((new for old, new in pairs if old == value), value)

        parts = []
        for key, part in state.partitions.items():
            version, hold, edited = part.published, part.hold, part
            if version and _HAS_FAILURE in bytes(version.packed_verdicts):
                edited = replace(
                    edited, published=version.with_verdicts(_without_samples(version.verdicts))
                )
            if hold:
                is_same = any(
                    hold.fingerprint.inputs == after.get(key, "") for *_, after in hashes()
                )
                verdicts, rejects = (
                    _without_samples(hold.verdicts),
                    hold.rejects if is_same else None,
                )
                edited = replace(
                    edited,
                    hold=replace(
                        hold, reason=without_values(hold.reason), verdicts=verdicts, rejects=rejects
                    ),
                )
            if part.approved:
                edited = replace(edited, approved=followed(key, part.approved))
            if part.rolled_back_from:
                edited = replace(edited, rolled_back_from=followed(key, part.rolled_back_from))
            parts += [edited] if edited != part else []
        edit.put(name, parts)

    def _mend_packs(self, edit: Transaction, name: str) -> None:
        """Copy the rest of each pack that has lost a range, so that nothing needs the pack."""
        moved: dict[DataFile, DataFile] = {}
        for run in map(tuple, left_of_packs(edit, name)):
            if run not in self._repacked:
                self._repacked[run] = repack(self._store, table_folder(name), [run])
            moved |= self._repacked[run]
        substitute(edit, name, moved)


def _rows(version: Version) -> tuple[object, ...]:
    return version.digest, version.known_hours, version.fingerprint.inputs


def _with_rows(part: Partition, clean: Version) -> Partition:
    """Give a partition other rows. It keeps its history, and its comparisons with others."""
    old = cast(Version, part.published)
    own = {verdict.check: verdict for verdict in clean.verdicts}
    is_same = old.digest == clean.digest
    new = replace(
        clean,
        fingerprint=replace(clean.fingerprint, contract=old.fingerprint.contract),
        files=old.files if is_same else clean.files,
        dependencies=old.dependencies,
        release=old.release,
        published_at=old.published_at,
    )
    return replace(part, published=new.with_verdicts([own.get(v.check, v) for v in old.verdicts]))


def _without_samples(verdicts: Verdicts) -> Verdicts:
    return tuple(masked_verdict(verdict, None) for verdict in verdicts)
