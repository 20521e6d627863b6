"""What the lake records apart from its releases: verdicts, proofs, evidence and failures."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

import msgspec

from lakehouse.storage.records import Attestation, CheckResult, Failure, Proof
from lakehouse.storage.store import Store

CHECKS = "_checks"
_PROOFS = "_proofs"
_EVIDENCE = "_evidence"
_FAILURES = "_failures"


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store

    def record_checks(self, release: int, checks: Sequence[CheckResult], at: datetime) -> None:
        content = msgspec.json.encode({"release": release, "checked_at": at, "checks": checks})
        self._store.write(f"{CHECKS}/{release:010d}-{uuid4().hex}.json", content)

    def record_failure(self, failure: Failure) -> None:
        name = f"{_sortable(failure.at)}-{uuid4().hex}"
        self._store.write(f"{_FAILURES}/{name}.json", msgspec.json.encode(failure))

    def failures(self, since: datetime) -> list[Failure]:
        names = (n for n in self._store.labels(_FAILURES) if n >= _sortable(since))
        contents = (self._store.read(f"{_FAILURES}/{name}.json") for name in names)
        return [msgspec.json.decode(content, type=Failure) for content in contents]

    def forget_failures(self, before: datetime) -> None:
        for name in (name for name in self._store.labels(_FAILURES) if name < _sortable(before)):
            self._store.delete(f"{_FAILURES}/{name}.json")

    def attest(self, attestation: Attestation) -> None:
        self._store.write(f"{_EVIDENCE}/{uuid4().hex}.json", msgspec.json.encode(attestation))
        self._store.sync()

    def attestations(self) -> list[Attestation]:
        """Oldest first."""
        contents = (
            self._store.read(f"{_EVIDENCE}/{name}.json") for name in self._store.labels(_EVIDENCE)
        )
        found = (msgspec.json.decode(content, type=Attestation) for content in contents)
        return sorted(found, key=lambda attestation: attestation.at)

    def record_proof(self, table: str, check: str, proof: Proof) -> None:
        self._store.write(f"{_PROOFS}/{table}/{check}.json", msgspec.json.encode(proof))

    def proof(self, table: str, check: str) -> Proof | None:
        with suppress(FileNotFoundError):
            content = self._store.read(f"{_PROOFS}/{table}/{check}.json")
            return msgspec.json.decode(content, type=Proof)
        return None


def _sortable(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S}"
