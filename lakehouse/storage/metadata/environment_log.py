"""An environment as a log: production's releases, and then one that only it sees."""

from collections.abc import Collection
from contextlib import AbstractContextManager

from lakehouse.concurrency import in_parallel
from lakehouse.errors import StorageError, UsageError
from lakehouse.storage.io.overlay import OverlayStore
from lakehouse.storage.io.store import ConfirmLease, ObjectStore
from lakehouse.storage.metadata.checksums import with_checksum
from lakehouse.storage.metadata.inventory import inventory
from lakehouse.storage.metadata.journal import Journal
from lakehouse.storage.metadata.log import ReleaseLog, environment_name
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Manifest, Pin


class EnvironmentLog(ReleaseLog):
    """The log of one environment. A commit replaces its manifest, and touches nothing else.

    Until it has one, it shows production. Its store is the lake's, or an overlay on that.
    """

    is_production = False

    def __init__(self, store: ObjectStore, name: str) -> None:
        super().__init__(store)
        self.name, self._path = name, environment_name(name)
        self.journal = Journal(store, is_read_only=True)
        self._production = ReleaseLog(store)
        self._began_with: str | None = None  # its manifest's etag

    @property
    def production(self) -> ReleaseLog:
        return self._production

    @property
    def is_outside(self) -> bool:
        """Whether its own files are outside the lake, where production's clean-up cannot see."""
        return isinstance(self.store, OverlayStore) and self.store.owns(self._path)

    def own(self) -> Release | None:
        """Return the release that it last built, if it has one."""
        if (etag := self.store.etag(self._path)) is None:
            self._seen = None
        elif not self._seen or self._seen[1] != etag:
            self._seen = self.environment(self.name), etag
        return self._seen[0] if self._seen else None

    def begin(self) -> Release | None:
        """Return the release that it last built, which the next commit expects to replace."""
        self._began_with = self.store.etag(self._path)
        return self.own()

    def require(self) -> Release:
        """Return its release, to be read. Raises if there is none, or it has lost a file."""
        release = self.own() or self.environment(self.name)
        if problem := self.loss(release):
            raise StorageError(
                f"{problem} Run `lakehouse build --env {self.name}`.", value=self.name
            )
        return release

    def loss(self, release: Release) -> str:
        """Say what its release has lost, or return "". One in the lake is looked after there."""
        if not self.is_outside:
            return ""
        if self.predates_erasure(release):
            return f"The environment {self.name} is older than an erasure, so it is not used."
        is_kept = self.production.latest().manifest.kept_from < release.number
        names = release.changed if is_kept else release.manifest.tables
        paths = [page for name in names for page in release.manifest.tables[name].page_names]
        if not (lost := self._missing(paths)):
            lost = self._missing({item.path for name in names for item in inventory(release, name)})
        return f"The environment {self.name} has lost files, such as {min(lost)}." if lost else ""

    def predates_erasure(self, release: Release) -> bool:
        """Return whether its release may hold a person whom production has erased since."""
        since = self.production.latest().manifest.last_erasure > release.manifest.last_erasure
        return since and self.is_outside

    def _missing(self, paths: Collection[str]) -> list[str]:
        found = in_parallel(self.store.exists, paths)
        return [path for path, exists in zip(paths, found, strict=True) if not exists]

    def behind(self, release: Release) -> int:
        return self.production.latest_number() - release.number + 1

    def latest(self) -> Release:
        return self.own() or self.production.latest()

    def last_readable(self) -> Release:
        return self.production.last_readable()

    def latest_number(self) -> int:
        return self.latest().number

    def finished_number(self, *, in_this_format: bool = False) -> int:
        return self.latest_number()  # it has no Delta tables to fall behind

    def release(self, number: int) -> Release:
        own = self.own()
        return own if own and own.number == number else self.production.release(number)

    def readable(self, number: int) -> Release:
        own = self.own()
        return own if own and own.number == number else self.production.readable(number)

    def chosen(self, name: int | str | None) -> Release:
        if name is not None:
            raise UsageError("An environment has one release. Name it or a release, and not both.")
        return self.require()

    def lease(self) -> AbstractContextManager[ConfirmLease]:
        return self.production.lease()

    def pin(self, name: str, pin: Pin) -> None:
        raise UsageError(f"{self.name} is an environment, which may yet change. Promote it first.")

    def commit(self, manifest: Manifest) -> bool:
        """Replace its manifest. Return False if another build has, since this one read it."""
        self.store.sync()
        if self.store.etag(self._path) != self._began_with:
            return False
        if not isinstance(self.store, OverlayStore):
            self.set_aside(self._path)
        self.store.write(self._path, with_checksum(manifest))
        self.store.sync()
        return True
