"""A table's partitions as they would be had an erased person's rows never been delivered.

Each is built again for the release that first had it, from that release's inputs and with its
recorded code. Later releases take the result, so they must be edited in order.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Set
from functools import cache, partial
from typing import cast

from msgspec.structs import replace

from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.provenance import calendar_of, input_hashes
from lakehouse.operations.erasure.decisions import carry_decisions
from lakehouse.operations.erasure.recorded import RecordedCode
from lakehouse.storage.records import Fingerprint, Hold, Outcome, Partition, Version
from lakehouse.tables.partitioning import PartitionKey

# A table under its name at the time, a partition, and the release that built its rows.
Origin = tuple[str, PartitionKey, int]
Outcomes = dict[PartitionKey, Outcome]


class PartitionEraser:
    """Edits the partitions of one release after another. None is built twice from the same rows."""

    def __init__(self, code: RecordedCode) -> None:
        self._code = code
        self._clean: dict[Origin, tuple[Version | None, Partition]] = {}  # as it was, and is
        self._built: dict[tuple[Origin, str, bool], Version] = {}  # by inputs and approval too
        self.removed: dict[str, set[PartitionKey]] = defaultdict(set)  # as they could not be built

    def erase(self, edit: Transaction, name: str, *, is_touched: bool, can_build: bool) -> bool:
        """Edit a table's partitions. Returns whether it lost one that could not be built again.

        It `is_touched` if its inputs have changed, and `can_build` unless they have lost any.
        """
        replaced, unseen = self._from_earlier_releases(edit, name)
        edit.put(name, replaced)
        if not (is_touched or replaced):
            return False
        has_lost = False
        for keys in self._by_code(edit, name, unseen) if is_touched else ():
            has_lost |= self._build_again(edit, name, keys, can_build=can_build and not has_lost)
        carry_decisions(edit, name, self._code.ever(name))
        return has_lost

    def remember(self, edit: Transaction) -> None:
        """Note an edited release's partitions, for the later releases that share them."""
        release = edit.base
        for name, header in release.manifest.tables.items():
            name_in, was = cache(header.name_in), release.table(name).published
            for key, part in edit.table(name).partitions.items():
                own = part.published
                if own and (own.release < release.number or not release.manifest.environment):
                    self._clean[name_in(own.release) or name, key, own.release] = was.get(key), part

    def _from_earlier_releases(
        self, edit: Transaction, name: str
    ) -> tuple[list[Partition], list[PartitionKey]]:
        """Return the partitions that take rows from an edited release, and those that none had."""
        release, state = edit.base, edit.table(name)
        replaced, unseen = [], []
        name_in = cache(state.header.name_in)
        for key, version in state.published.items():
            is_own = release.manifest.environment and version.release == release.number
            origin = name_in(version.release) or name, key, version.release
            if is_own or origin not in self._clean:
                unseen.append(key)
                continue
            was, clean = self._clean[origin]
            if (rows := clean.published) and _rows(rows) != _rows(version):
                part = state.partitions[key]
                part = replace(part, published=rows) if version == was else _with_rows(part, rows)
                is_approved = clean.approves(rows.fingerprint)
                replaced.append(replace(part, approved=clean.approved) if is_approved else part)
        return replaced, unseen

    def _by_code(
        self, edit: Transaction, name: str, keys: list[PartitionKey]
    ) -> list[list[PartitionKey]]:
        """Group the partitions that were built in the same way, whichever release built them."""

        @cache
        def signature(number: int) -> bytes | None:
            built = self._code.built(edit.base, name, number)
            return built.signature if built else None

        groups, published = defaultdict(list), edit.table(name).published
        for key in sorted(keys):
            own = published[key]
            groups[signature(own.release), own.fingerprint.code, own.has_derived_windows].append(
                key
            )
        return list(groups.values())

    def _build_again(
        self, edit: Transaction, name: str, keys: list[PartitionKey], *, can_build: bool
    ) -> bool:
        """Build those of a group that may hold the person. Returns whether any is lost."""
        was = edit.base.table(name)
        first = was.published[keys[0]]
        built = self._code.built(edit.base, name, first.release)
        if built is None or built.table != name:
            return self._build_with_working_code(edit, name, keys, can_build=can_build)
        recorded = built.code.having(first.fingerprint.code)
        inputs = partial(
            input_hashes, name, recorded, built.header, calendar=calendar_of(edit.base)
        )
        after = inputs(edit)
        todo = [k for k in keys if was.published[k].fingerprint.inputs != after.get(k, "")]
        # No fingerprint shows all that was read for a history, or before windows were derived.
        is_legacy = not built.header.sources and not first.has_derived_windows
        if is_legacy or (recorded.has_history and edit.table(name).entries != was.entries):
            todo = keys
        if not todo:
            return False
        if not can_build or (workspace := self._code.workspace(built)) is None:
            return self._build_with_working_code(edit, name, todo, can_build=can_build)

        # Nothing says what a partition read if its inputs have moved on.
        before = inputs(edit.base)
        doubtful = {k for k in keys if was.published[k].fingerprint.inputs != before.get(k, "")}
        context = self._code.replaying(workspace, edit)

        def wanted(key: PartitionKey) -> Fingerprint:
            return replace(was.published[key].fingerprint, inputs=after.get(key, ""))

        if not recorded.reads_previous:
            return self._materialize(context, name, {key: wanted(key) for key in todo}, doubtful)
        later = [key for key in keys if key >= todo[0]]
        for done, key in enumerate(later, start=1):
            after = inputs(edit)
            is_stale = key in todo or wanted(key) != was.published[key].fingerprint
            if is_stale and self._materialize(context, name, {key: wanted(key)}, doubtful):
                self._remove(edit, name, later[done:])
                return True
        return False

    def _build_with_working_code(
        self, edit: Transaction, name: str, keys: list[PartitionKey], *, can_build: bool
    ) -> bool:
        """Stand in for code that cannot be loaded. Only the current release may use today's."""
        working = self._code.working
        is_latest = edit.base.number == working.log.latest_number()
        is_current = is_latest and not edit.base.manifest.environment
        table = working.tables.get(name) if can_build and is_current else None
        if table is None or table.has_other_columns(edit.table(name)) or table.windows.previous:
            self._remove(edit, name, keys)
            return True
        context = self._code.replaying(working, edit)
        wanted = strategy_for(table).fingerprints(edit, context.calendar)
        self._remove(edit, name, [key for key in keys if key not in wanted])
        return self._materialize(
            context, name, {k: wanted[k] for k in keys if k in wanted}, {*keys}
        )

    def _materialize(
        self,
        context: Context,
        name: str,
        wanted: Mapping[PartitionKey, Fingerprint],
        doubtful: Set[PartitionKey],
    ) -> bool:
        """Put new rows in the place of some partitions'. Returns whether a check held any."""
        edit = context.transaction
        state = edit.table(name)
        approved = {
            key
            for key in wanted.keys() - doubtful
            if state.partitions[key].approves(state.published[key].fingerprint)
        }
        outcomes = self._outcomes(context, name, wanted, approved)
        if state.header.sources:  # fewer good rows raise the share of bad ones, and harm no other
            held = {k for k, o in outcomes.items() if isinstance(o, Hold)} - doubtful
            outcomes |= self._outcomes(context, name, {k: wanted[k] for k in sorted(held)}, held)
        state, lost, parts = edit.table(name), [], []
        for key, outcome in outcomes.items():
            if isinstance(outcome, Hold):
                lost.append(key)
                continue
            shown, merged = state.published[key], state.merged.get(key)
            deliveries = merged.deliveries if merged else ()
            firsts = {d: shown.first_published.get(d, shown.release) for d in deliveries}
            version = replace(outcome, first_published=firsts, earlier=None)
            parts.append(_with_rows(state.partitions[key], version))
        edit.put(name, parts)
        self._remove(edit, name, lost)
        return bool(lost)

    def _outcomes(
        self,
        context: Context,
        name: str,
        wanted: Mapping[PartitionKey, Fingerprint],
        approved: Container[PartitionKey],
    ) -> Outcomes:
        """Build some partitions, apart from those that were built for another release."""
        edit, strategy = context.transaction, strategy_for(context.tables[name])
        state = edit.table(name)
        parts = (state.partitions[key] for key in wanted if key in approved)
        edit.put(name, [replace(part, approved=wanted[part.key].value) for part in parts])
        memos = {
            key: ((name, key, state.published[key].release), own.value, key in approved)
            for key, own in wanted.items()
            if state.published[key].has_derived_windows  # or its fingerprint may say too little
        }
        known = {key: self._built[memo] for key, memo in memos.items() if memo in self._built}
        outcomes = dict(zip(known, strategy.annotated(context, known, known.values()), strict=True))
        todo = [key for key in wanted if key not in known]
        if not todo:
            return outcomes
        steps = [Step(name, key, "build", "an erasure", wanted[key]) for key in todo]
        for key, outcome in zip(todo, strategy.materialize(context, steps), strict=True):
            outcomes[key] = outcome
            if isinstance(outcome, Version) and key in memos:
                self._built[memos[key]] = outcome
        return outcomes

    def _remove(self, edit: Transaction, name: str, keys: list[PartitionKey]) -> None:
        self.removed[name].update(keys)
        edit.put(name, [replace(edit.table(name).partitions[key], published=None) for key in keys])


def _rows(version: Version) -> tuple[object, ...]:
    return version.digest, version.known_hours, version.fingerprint.inputs


def _with_rows(part: Partition, clean: Version) -> Partition:
    """Give a partition other rows. It keeps its history, and its comparisons with others."""
    old = cast(Version, part.published)
    new = replace(
        clean,
        fingerprint=replace(clean.fingerprint, contract=old.fingerprint.contract),
        files=old.files if old.digest == clean.digest else clean.files,
        dependencies=old.dependencies,
        release=old.release,
        published_at=old.published_at,
    )
    own = {verdict.check: verdict for verdict in clean.verdicts}
    return replace(part, published=new.with_verdicts([own.get(v.check, v) for v in old.verdicts]))
