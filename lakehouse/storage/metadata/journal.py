"""What the lake records apart from its releases: verdicts, replays, evidence and failures."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.records import (
    Attestation,
    CheckResult,
    Failure,
    ReplayResult,
)

CHECKS = "_checks"
_REPLAYS = "_proofs"
_EVIDENCE = "_evidence"
_FAILURES = "_failures"
JOURNAL_FOLDERS = (CHECKS, _REPLAYS, _EVIDENCE, _FAILURES)


class Journal:
    """Reads and writes the records that need no commit. Each is a small file of its own."""

    def __init__(self, store: ObjectStore, *, is_read_only: bool = False) -> None:
        self._store, self._is_read_only = store, is_read_only

    def _write(self, name: str, content: bytes) -> None:
        if not self._is_read_only:  # as it is for an environment, of which production hears nothing
            self._store.write(name, content)

    def record_checks(self, release: int, checks: Sequence[CheckResult], at: datetime) -> None:
        content = with_checksum({"release": release, "checked_at": at, "checks": checks})
        self._write(f"{CHECKS}/{release:010d}-{uuid4().hex}.json", content)

    def record_failure(self, failure: Failure) -> None:
        name = f"{_sortable(failure.at)}-{uuid4().hex}"
        self._write(f"{_FAILURES}/{name}.json", with_checksum(failure))

    def failures(self, since: datetime) -> list[Failure]:
        names = (n for n in self._store.json_names(_FAILURES) if n >= _sortable(since))
        return [read_record(self._store, f"{_FAILURES}/{name}.json", Failure) for name in names]

    def forget_failures(self, before: datetime) -> None:
        for name in self._store.json_names(_FAILURES):
            if name < _sortable(before):
                self._store.delete(f"{_FAILURES}/{name}.json")

    def attest(self, attestation: Attestation) -> None:
        self._write(f"{_EVIDENCE}/{uuid4().hex}.json", with_checksum(attestation))
        self._store.sync()

    def attestations(self) -> list[Attestation]:
        """Return all attestations, oldest first."""
        names = self._store.json_names(_EVIDENCE)
        found = (read_record(self._store, f"{_EVIDENCE}/{n}.json", Attestation) for n in names)
        return sorted(found, key=lambda attestation: attestation.at)

    def record_replay(self, table: str, check: str, result: ReplayResult) -> None:
        self._write(f"{_REPLAYS}/{table}/{check}.json", with_checksum(result))

    def last_replay(self, table: str, check: str) -> ReplayResult | None:
        with suppress(FileNotFoundError):
            return read_record(self._store, f"{_REPLAYS}/{table}/{check}.json", ReplayResult)
        return None


def _sortable(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S}"
