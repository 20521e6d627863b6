"""Keeping erased people out: a delivery is read outside the lake, and stored without them."""

import dataclasses
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    transaction, store, workspace = context.transaction, context.store, context.workspace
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
        fresh = {
            n: [d for k, d in context.state(n).deliveries.items() if _is_fresh(d, before[n].get(k))]
            for n in names
        }
        if any(fresh.values()):
            fresh = _without_people(context, holding, people, fresh)
        for name, own in fresh.items():
            state = context.state(name).deliveries
            kept = {k: d for k, d in state.items() if not _is_fresh(d, before[name].get(k))}
            transaction.update(name, deliveries=kept | {d.key: d for d in own})
        if not context.is_trial:
            people.save(workspace.project)
        paths = (
            p
            for own in fresh.values()
            for d in own
            for p in (d.raw_path * (not d.expired), *(f.path for f in d.files))
        )
        for path in dict.fromkeys(path for path in paths if path and holding.owns(path)):
            with store.temporary() as copy:
                store.create(path, Path(shutil.copyfile(holding.url(path), copy)))


def _is_fresh(delivery: Delivery, was: Delivery | None) -> bool:
    return was is None or (was.files, was.error) != (delivery.files, delivery.error)


def _without_people(
    context: Context, store: ObjectStore, people: SuppressionList, fresh: dict[str, list[Delivery]]
) -> dict[str, list[Delivery]]:
    from lakehouse.engine.ingest.finder import finders  # slow to import
    from lakehouse.engine.ingest.redactor import Redactor

    found = dict(fresh)
    for name, finder in finders(context.workspace, store, people, context.transaction.base).items():
        if own := fresh.get(name):
            pairs = zip(own, map(Redactor(finder, store).redacted, own), strict=True)
            taken = [(old, new) for old, new in pairs if not _must_wait(context, finder, new)]
            found[name] = [new for _, new in taken]
            if count := sum(new.erased - old.erased for old, new in taken):
                context.transaction.notes.append(
                    f"{name}: rows of erased people were left out ({count:,})."
                )
    return found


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
