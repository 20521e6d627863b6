"""Rewriting every release without a person, beside any other writer."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

import polars as pl
from msgspec.structs import replace

from lakehouse.contracts.masking import Scrubber
from lakehouse.engine.build.loop import apply_change
from lakehouse.engine.build.result import BuildResult
from lakehouse.engine.ingest.redactor import Redactor
from lakehouse.engine.ingest.suppression import SuppressionList
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import NotFoundError, StorageError
from lakehouse.operations.erasure.histories import amend_manifest
from lakehouse.operations.erasure.receipt import published_digest, with_counts
from lakehouse.operations.erasure.releases import ReleaseEraser
from lakehouse.operations.erasure.search import Search
from lakehouse.progress import Progress
from lakehouse.storage.data.file_sets import FileSet
from lakehouse.storage.data.sizes import PIECE_BYTES
from lakehouse.storage.metadata.checksums import read_record
from lakehouse.storage.metadata.log import (
    ORIGINALS,
    RELEASES,
    environment_name,
    manifest_name,
)
from lakehouse.storage.metadata.receipts import Receipt, save_receipt
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.metadata.rewrite import Rewriter, rewritable, rewriting
from lakehouse.storage.records import Decision, Delivery, Manifest
from lakehouse.tables.project import needs

_LONGEST_WAIT, _PAUSE = 660, 0.1  # seconds. A dead writer's lease on a bucket lapses before that


class Rewriting:
    """The rewriting of all releases, which is repeated until other writers have left it so."""

    def __init__(
        self,
        workspace: Workspace,
        people: SuppressionList,
        search: Search,
        decision: Decision,
        receipt: Receipt,
        progress: Progress,
    ) -> None:
        self._workspace, self._log = workspace, workspace.log
        self._people, self._search = people, search
        self._decision, self._progress = decision, progress
        self.receipt, self.result = receipt, BuildResult("")
        self._resources = ExitStack()
        self._start_again()

    def _start_again(self) -> None:
        store, erasure = self._log.store, self.receipt.id
        self.eraser = ReleaseEraser(self._workspace, self._people, store, erasure, self._resources)
        self._done, self._has_begun = set[str](), False

    def rewrite_releases(self) -> None:
        log, store = self._log, self._log.store
        # Its lease spares what is written once, for many releases.
        with rewriting(log, self._decision) as rewriter, self._resources:
            while self._go_round(rewriter):
                self._wait_for_writers()
            self._scrub_verdicts(rewriter)
            originals = store.names(ORIGINALS)
            self._wait_for_writers()
            for name in originals:
                store.delete(f"{ORIGINALS}/{name}")

    def _go_round(self, rewriter: Rewriter) -> bool:
        """Edit every release that is not done, and say if any had the person."""
        known, deliveries = len(self._people), self._find_linked_keys()
        if len(self._people) > known and self._has_begun:  # what was done knew fewer keys
            self._start_again()
            deliveries = self._find_linked_keys()
        for redactor, own in deliveries.items():
            redactor.suspects |= self._suspects(redactor, own)
            redactor.prepare(own)
        if not self._has_begun and rewritable(self._log):
            self.eraser.work_ahead(self._log.latest())
        self._has_begun = True
        # The commit makes the release that was current an earlier one.
        changes = self._rewrite_earlier(rewriter), self._commit(), self._rewrite_earlier(rewriter)
        return any(changes)

    def _find_linked_keys(self) -> dict[Redactor, list[Delivery]]:
        """Suppress the keys that any release links to a person. Returns the deliveries searched."""
        found: dict[Redactor, dict[Hashable, Delivery]] = defaultdict(dict)
        for release in self._kept():
            self.eraser.find_linked_keys(release)
            for name, redactor in self.eraser.redactors.items():
                own = release.table(name).deliveries.values()
                found[redactor] |= {(d.key, d.raw_path, d.files): d for d in own}
        self._people.save(self._workspace.project)
        return {redactor: list(own.values()) for redactor, own in found.items()}

    def _kept(self) -> Iterator[Release]:
        """Yield the releases and environments that are not done, and last the current release."""
        log, release = self._log, self._log.latest()
        for name, path in rewritable(log).items():
            with suppress(FileNotFoundError, NotFoundError):
                if name not in self._done:
                    manifest = read_record(log.store, path, Manifest)
                    yield (release := Release(log.store, manifest, release.pages))
        yield log.latest()

    def _suspects(self, redactor: Redactor, deliveries: list[Delivery]) -> set[str]:
        """Return the delivered files that mention someone outside their rows, as a title may."""
        as_delivered = {
            d.raw_path: d
            for d in deliveries
            if not (d.expired or d.error or d.position or d.redaction or redactor.has_rows_in(d))
        }
        found = self._search.in_store(self._log.store, as_delivered)
        return {
            path for path, d in as_delivered.items() if found[path] and not self._has_mention(d)
        }

    def _has_mention(self, delivery: Delivery) -> bool:
        """Return whether someone else's row has one of the values, which explains the mention."""
        text = dict.fromkeys([*delivery.columns, "_delivery"], pl.String())
        pieces = FileSet(self._log.store, delivery.files, text).pieces(PIECE_BYTES)
        own = (rows.filter(_delivery=delivery.key).drop("_delivery").collect() for rows in pieces)
        return any(self._search.is_in(column) for rows in own for column in rows)

    def _rewrite_earlier(self, rewriter: Rewriter) -> bool:
        """Rewrite the kept releases and the environments, and say if any had the person."""
        todo = {
            name: path for name, path in rewritable(self._log).items() if name not in self._done
        }
        has_changed = False
        for count, (name, path) in enumerate(todo.items(), start=1):
            has_changed |= rewriter.rewrite(path, self.eraser)
            self._done |= {name} if path.startswith(RELEASES) else set()  # it never changes again
            self._progress("releases", count, len(todo))
        return has_changed

    def _commit(self) -> bool:
        """Publish the current release without the person, and say if that made a release.

        The first time always does, so that any build which has the old list starts again.
        """

        def change(release: Release) -> Change:
            states = self.eraser(release)
            if self.result.release and not states:
                return Change()
            lake = Transaction(release, release.store, Change(tables=states))
            self.receipt = with_counts(self.receipt, release, lake, self.eraser)
            tables = {
                name: _as_news(state, release.table(name), lake.number)
                for name, state in states.items()
            }
            return Change(tables=tables, decision=self._decision, is_erasure=True)

        result, done = apply_change(self._workspace, change)
        if done.is_erasure:
            self.result = result
            self.receipt = replace(self.receipt, release=self.receipt.release or result.release)
            save_receipt(self._log.store, self.receipt)
        return done.is_erasure

    def scrubber(self) -> Scrubber:
        """Return what takes samples out of the tables that any erased person's rows reached."""
        project, release = self._workspace.project, self._log.latest()
        states = {name: release.table(name) for name in project.sources}
        sources = [
            n
            for n in states
            if any(d.redaction or d.expired for d in states[n].deliveries.values())
        ]
        reached = project.downstream(self._workspace.tables.subjects.keys() & sources)
        tested = {n for n, t in project.tables.items() if not reached.isdisjoint(needs(t))}
        spared = project.tables.keys() - reached - tested
        return Scrubber(frozenset(spared if sources else [*spared, *release.manifest.tables]))

    def _scrub_verdicts(self, rewriter: Rewriter) -> None:
        """Take the samples out of every manifest, kept or not, and note which were redacted."""
        log, amend = self._log, partial(amend_manifest, self.scrubber())
        numbers = range(1, log.latest_number())
        for path in (*map(manifest_name, numbers), *map(environment_name, log.environments())):
            rewriter.rewrite(path, lambda release: {}, amend)
        since = self.receipt.started_at
        redacted = [
            n
            for n in numbers
            if any(d.action == "erase" and d.at >= since for d in log.release(n).manifest.rewrites)
        ]
        self.receipt = replace(self.receipt, redacted_releases=redacted)

    def _wait_for_writers(self) -> None:
        """Wait for those that are running now, since they may have read a release as it was."""
        store, deadline = self._log.store, time.monotonic() + _LONGEST_WAIT
        others = {lease.owner for lease in store.live_leases()} - {store.owner}
        while others and (others := others & {lease.owner for lease in store.live_leases()}):
            if time.monotonic() > deadline:
                raise StorageError(
                    "Another writer is still running, so the erasure is not finished. Run it again."
                )
            self._progress("waiting for other writers", 0, len(others))
            time.sleep(_PAUSE)


def _as_news(state: TableState, was: TableState, number: int) -> TableState:
    """Mark the partitions that have changed, so that Dagster hears of them."""
    parts = {
        key: part
        if published_digest(part) == published_digest(was.partition(key))
        else replace(part, release=number)
        for key, part in state.partitions.items()
    }
    return dataclasses.replace(state, partitions=parts)
