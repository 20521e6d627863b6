"""Replacing files under releases that are already published, by replacing their manifests.

Each manifest is swapped in one write, so a kill leaves every release whole, as it was or as it will
be. The current release is never rewritten: it changes by an ordinary commit, which Delta follows.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from lakehouse.errors import RefusedError
from lakehouse.storage.io.store import ConfirmLease
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.metadata.log import ORIGINALS, ReleaseLog, environment_name, manifest_name
from lakehouse.storage.metadata.pages import Written
from lakehouse.storage.metadata.release import Release, TableState
from lakehouse.storage.records import FORMAT_VERSION, Decision, Manifest, TableHeader

Edit = Callable[[Release], Mapping[str, TableState]]  # gives the tables that are to change
Amend = Callable[[Manifest], Manifest]  # changes the rest of it, or gives the same object


def rewritable(log: ReleaseLog) -> dict[str, str]:
    """Return the manifest of each kept earlier release and each environment, by its name."""
    latest = log.latest()
    kept = {*range(latest.manifest.kept_from, latest.number), *log.pins().values()}
    releases = {f"release {n}": manifest_name(n) for n in sorted(kept) if n < latest.number}
    return releases | {f"environment {n}": environment_name(n) for n in log.environments()}


@contextmanager
def rewriting(log: ReleaseLog, decision: Decision) -> Iterator["Rewriter"]:
    """Provide a rewriter, under a lease that spares the files that its edits write."""
    with log.lease() as confirm_lease:
        yield Rewriter(log, decision, confirm_lease)


class Rewriter:
    """Rewrites manifests, with a decision in each. Taken in order, they go on sharing pages."""

    def __init__(self, log: ReleaseLog, decision: Decision, confirm_lease: ConfirmLease) -> None:
        self._store, self._decision, self._confirm_lease = log.store, decision, confirm_lease
        self._last, self._is_only_one = log.empty(), False
        self._written: dict[str, Written] = defaultdict(dict)  # by table

    def rewrite(self, name: str, edit: Edit, amend: Amend = lambda manifest: manifest) -> bool:
        """Apply an edit to one of the `rewritable` manifests, and return whether it changed it.

        Raises RefusedError if another process is rewriting, as one could undo the other's work.
        """
        store = self._store
        while original := self._read(name):
            release = self._last = Release(
                store, read_record(store, name, Manifest), self._last.pages
            )
            states, amended = edit(release), amend(release.manifest)
            if not states and amended is release.manifest:
                break
            headers = {table: self._with_pages(release, table, s) for table, s in states.items()}
            manifest = replace(
                amended,
                format=FORMAT_VERSION,
                tables=release.manifest.tables | headers,
                rewrites=(*release.manifest.rewrites, self._decision),
            )
            store.write(f"{ORIGINALS}/{store.new_name()}", original)
            store.sync()
            self._refuse_rivals()
            self._confirm_lease()
            if self._read(name) == original:  # or else a rival has finished, or it was built again
                store.write(name, with_checksum(manifest))
                store.sync()
                return True
        return False

    def _read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):  # as an environment is once it is dropped
            return self._store.read(name)
        return None

    def _with_pages(self, release: Release, table: str, state: TableState) -> TableHeader:
        """Write a table's pages, reusing its own and those just written for other releases."""
        header = replace(state.header, pages=release.table(table).header.pages)
        pages = release.write_pages(dataclasses.replace(state, header=header), self._written[table])
        return replace(header, pages=pages)

    def _refuse_rivals(self) -> None:
        """Each rewriter leaves an original before it looks for another's, so one of two sees it."""
        if not self._is_only_one:
            store = self._store
            others = tuple({lease.owner for lease in store.live_leases()} - {store.owner, ""})
            if any(name.endswith(others) for name in store.names(ORIGINALS)):
                raise RefusedError(
                    "Another process is rewriting earlier releases. Run this again when it is done."
                )
            self._is_only_one = True
