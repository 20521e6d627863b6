"""Keeping erased people out: a delivery is read outside the lake, and stored without them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

from lakehouse.engine.ingest.suppression import SuppressionList
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import OutageError, UsageError
from lakehouse.storage.io.overlay import ScratchStore
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Delivery

if TYPE_CHECKING:
    from lakehouse.engine.ingest.finder import Finder

Deliveries = Mapping[str, Delivery]
_AGAIN = "Run their `lakehouse erase` again."
_LINKED_LATE = (
    "rows that came earlier are now linked to erased people, and were taken out ({:,}). "
    f"Earlier releases still have them. {_AGAIN}"
)
_NOT_SEARCHED = (
    f"it was not selected, and may have rows that are now linked to erased people. {_AGAIN}"
)


class _HoldingStore(ScratchStore):
    """Holds new data files back. The small records that a source keeps go straight to the lake."""

    def write(self, name: str, content: bytes) -> None:
        self._base.write(name, content)

    def delete(self, name: str) -> None:
        self._base.delete(name)


def screened_sources(
    context: Context, names: Sequence[str]
) -> tuple[SuppressionList | None, list[str]]:
    """Return the suppression list if it has anyone, and those of some tables that it applies to.

    Raises UsageError if a source no longer says whose its rows are.
    """
    project, base = context.workspace.project, context.transaction.base
    if context.request.mode == "replay" or not (
        context.tables.subjects or base.manifest.last_erasure
    ):
        return None, []
    people = SuppressionList(context.workspace.log.store, context.workspace.settings)
    for name in project.sources.keys() & names:
        known = people.kinds_of([name, *base.table(name).header.former_names])
        for kind in sorted(known - project.sources[name].subjects.keys()):
            problem = f"A {kind} has been erased from {name}, and could come back unseen."
            raise UsageError(f"{problem} Give it subjects= for {kind} again.", table=name)
    own = {*context.tables.subjects}
    own |= project.with_whole_transactions(own) & project.sources.keys()  # one poll reads them all
    return (people, [name for name in names if name in own]) if people else (None, [])


@contextmanager
def screening(context: Context, people: SuppressionList, names: Sequence[str]) -> Iterator[None]:
    """Have some sources ingested apart, and then store what they took without those people."""
    transaction, store = context.transaction, context.store
    before = {name: context.state(name).deliveries for name in names}
    with TemporaryDirectory(prefix="lakehouse-") as folder:
        holding = transaction.store = _HoldingStore(Path(folder), store)
        holding.owner = store.owner
        try:
            yield
        finally:
            transaction.store, results = store, context.runtime.cache.results
            for key in [key for key in results if cast(tuple[str], key)[0] in names]:
                del results[key]  # its files are about to go
        if any(context.state(name).deliveries != before[name] for name in names):
            _leave_people_out(context, holding, people, before)
        if not context.is_trial:
            people.save(context.workspace.project)
        taken = (
            delivery
            for name in names
            for key, delivery in context.state(name).deliveries.items()
            if delivery != before[name].get(key)
        )
        for path in filter(holding.owns, dict.fromkeys(chain(*map(_paths_of, taken)))):
            store.copy_from(holding, path, path)


def _paths_of(delivery: Delivery) -> list[str]:
    return [file.path for file in delivery.files] + (
        [] if delivery.expired else [delivery.raw_path]
    )


def _leave_people_out(
    context: Context, store: ObjectStore, people: SuppressionList, before: Mapping[str, Deliveries]
) -> None:
    """Redact what some sources have taken, and any earlier row that this links to a person."""
    from lakehouse.engine.ingest.finder import finders  # slow to import
    from lakehouse.engine.ingest.redactor import Redactor

    transaction, known = context.transaction, len(people)
    for name, finder in finders(context.workspace, store, people, transaction.base).items():
        has_new_keys = len(people) > known and any(subject.link for subject in finder.scopes)
        if name not in before:
            if has_new_keys:
                transaction.notes.append(f"{name}: {_NOT_SEARCHED}")
            continue
        redactor, kept = Redactor(finder, store), {}
        new_rows = earlier_rows = 0
        for key, old in context.state(name).deliveries.items():
            is_fresh = _is_fresh(old, before[name].get(key))
            new = redactor.redacted(old) if is_fresh or has_new_keys else old
            if is_fresh and _must_wait(context, finder, new):
                continue
            kept[key] = new
            if is_fresh:
                new_rows += new.erased - old.erased
            else:
                earlier_rows += new.erased - old.erased
        transaction.update(name, deliveries=kept)
        if new_rows:
            transaction.notes.append(f"{name}: rows of erased people were left out ({new_rows:,}).")
        if earlier_rows:
            transaction.notes.append(f"{name}: {_LINKED_LATE.format(earlier_rows)}")


def _is_fresh(delivery: Delivery, was: Delivery | None) -> bool:
    return was is None or (was.files, was.error) != (delivery.files, delivery.error)


def _must_wait(context: Context, finder: "Finder", delivery: Delivery) -> bool:
    """Leave a new file in landing if only a guess could find an erased person's rows in it."""
    name, transaction = finder.source.name, context.transaction
    is_new = delivery.key not in transaction.base.table(name).deliveries
    if not (
        is_new
        and delivery.erased
        and name in transaction.polls
        and (lacked := finder.lacked_by(delivery))
    ):
        return False
    problem = f"{delivery.name} has no column {lacked[0]}, and may name a person who was erased"
    outage = OutageError(name, f"{problem}, so it waits in landing. Declare the column's alias.")
    poll = transaction.polls[name]
    transaction.polls[name] = dataclasses.replace(poll, outages=[*poll.outages, outage])
    return True
