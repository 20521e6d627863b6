"""An erasure from start to end. Each step can be run again, so a kill loses nothing but time."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from msgspec.structs import replace

from lakehouse.contracts.masking import Scrubber
from lakehouse.engine.build.result import BuildResult
from lakehouse.engine.ingest.suppression import SuppressionList
from lakehouse.engine.state.change import Change
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import NotFoundError, UsageError
from lakehouse.hashing import hash_of
from lakehouse.operations.erasure.histories import scrub_delta_logs, scrub_records
from lakehouse.operations.erasure.receipt import beyond_reach, with_counts
from lakehouse.operations.erasure.releases import ReleaseEraser
from lakehouse.operations.erasure.rewriting import Rewriting
from lakehouse.operations.erasure.search import Search
from lakehouse.progress import Progress, no_progress
from lakehouse.sources.identities import usual_spelling, words_of
from lakehouse.storage.gc.vacuum import vacuum
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.log import (
    DAMAGED,
)
from lakehouse.storage.metadata.receipts import Receipt, receipts, save_receipt
from lakehouse.storage.records import Decision

# Records a release in Dagster, and takes samples out of its history apart from some tables'.
RecordInDagster = Callable[[BuildResult, Scrubber], None]


def erase(
    workspace: Workspace,
    kind: str,
    values: Sequence[str],
    reason: str,
    record: RecordInDagster,
    progress: Progress = no_progress,
) -> Receipt:
    """Take some people out of every release and record, keep them out, and return the receipt."""
    search, log = checked_search(workspace, kind, values), workspace.log
    if search.masked([reason]) != [reason]:
        raise UsageError(
            "The reason is kept, so it must not have the value. Name a ticket instead."
        )
    decision = workspace.decide("erase", kind, reason)
    workspace.published_release()
    with log.lease():
        people = SuppressionList(log.store, workspace.settings)
        people.create_key()
        receipt = _begin(log.store, people, kind, values, decision)
        for value in values:
            people.add(kind, value)
        people.save(workspace.project)
    job = Rewriting(workspace, people, search, decision, receipt, progress)
    job.rewrite_releases()

    store, release, scrubber = log.store, log.latest(), job.scrubber()
    with ThreadPoolExecutor(1) as beside:  # it mostly waits for Dagster's process
        recording = beside.submit(record, job.result, scrubber)
        with log.lease():
            scrub_records(store, scrubber)
            scrub_delta_logs(release, scrubber)
            _clear_out(workspace, search)
        removed_files, _ = vacuum(log, None, dry_run=False)
        progress("searching", 0, 1)
        findings = search.in_store(store, (each.name for each in store.walk("")))
        recording.result()
    findings |= search.in_home(workspace.settings)
    receipt = replace(
        job.receipt,
        removed_files=removed_files,
        search=search.result(findings),
        beyond_reach=beyond_reach(workspace, release, search, job.receipt.id, job.eraser),
        finished_at=workspace.clock(),
    )
    with log.lease():
        save_receipt(store, receipt)
    return receipt


def dry_run(workspace: Workspace, kind: str, values: Sequence[str]) -> Receipt:
    """Return what an erasure would do to the current release. Nothing is written."""
    search, release = checked_search(workspace, kind, values), workspace.published_release()
    with overlay(release.store) as store, ExitStack() as resources:
        people = only(workspace, kind, values)
        eraser = ReleaseEraser(workspace, people, store, "dry run", resources)
        eraser.find_linked_keys(release)
        states = eraser(release)
        receipt = Receipt(
            "dry run", kind, len(values), "", workspace.settings.who, workspace.clock()
        )
        lake = Transaction(release, store, Change(tables=states))
        beyond = beyond_reach(workspace, lake, search, receipt.id, eraser)
        return replace(with_counts(receipt, release, lake, eraser), beyond_reach=beyond)


def lift(workspace: Workspace, kind: str, values: Sequence[str]) -> int:
    """Let some people's new rows in again, and count those who were kept out."""
    checked_search(workspace, kind, values)
    with workspace.log.lease():
        people = SuppressionList(workspace.log.store, workspace.settings)
        return people.lift({people.identity(kind, value) for value in values}) if people else 0


def checked_search(workspace: Workspace, kind: str, values: Sequence[str]) -> Search:
    """Return a search for some people. Raises UsageError if the project could not find them."""
    kinds = {subject.kind for own in workspace.tables.subjects.values() for subject in own}
    if not kinds:
        raise UsageError(
            f"No source says whose its rows are. Give each subjects={{'{kind}': COLUMN}}."
        )
    if kind not in kinds:
        raise NotFoundError("subject", kind, sorted(kinds))
    if not (values and all(words_of(usual_spelling(value)) for value in values)):
        raise UsageError(f"Give a value that identifies a {kind}. It needs a letter or a digit.")
    return Search(values)


def only(workspace: Workspace, kind: str, values: Sequence[str]) -> SuppressionList:
    """Return a list that has just these people, and is never saved."""
    people = SuppressionList(None, workspace.settings)
    for value in values:
        people.add(kind, value)
    return people


def _begin(
    store: ObjectStore,
    people: SuppressionList,
    kind: str,
    values: Sequence[str],
    decision: Decision,
) -> Receipt:
    """Record that an erasure has begun, unless the same one was left unfinished."""
    identities = sorted({people.identity(kind, value) for value in values})
    name = hash_of(identities)[:12]
    earlier = [each for each in receipts(store) if each.id.startswith(name)]
    if earlier and not earlier[-1].finished_at:
        return earlier[-1]
    name += f"-{len(earlier) + 1}" if earlier else ""
    receipt = Receipt(name, kind, len(identities), decision.reason, decision.by, decision.at)
    save_receipt(store, receipt)
    return receipt


def _clear_out(workspace: Workspace, search: Search) -> None:
    """Delete the copies that nothing rests on: damaged records, reports, outside environments."""
    store, settings = workspace.log.store, workspace.settings
    store.remove_abandoned_temporaries()
    damaged = search.in_store(store, (each.name for each in store.walk(DAMAGED)))
    for name in filter(damaged.get, damaged):
        store.delete(name)
    settings.views_path.with_name("report.html").unlink(missing_ok=True)
    for folder in settings.environments_path.glob("*/"):
        if any(
            (folder / part).exists()
            for part in ("lake", "dagster", "lakehouse.duckdb", "report.html")
        ):
            shutil.rmtree(folder)
