"""Keeping a table's holds, approvals and rollbacks in force once its inputs have lost a person."""

from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from lakehouse.contracts.masking import masked_verdict, without_values
from lakehouse.engine.plan.fingerprints import InputHashes
from lakehouse.engine.state.transaction import LakeState, Transaction
from lakehouse.engine.workspace.provenance import calendar_of, input_hashes
from lakehouse.operations.erasure.recorded import Built
from lakehouse.storage.records import Fingerprint, Hold, Partition
from lakehouse.tables.partitioning import PartitionKey
from lakehouse.tables.verdict import Verdicts

_HAS_FAILURE = b'"passed":false'


def carry_decisions(edit: Transaction, table: str, codes: Iterable[Built]) -> None:
    """Have holds, approvals and rollbacks follow their fingerprints, and drop every sample."""
    decisions = _Decisions(edit, table, codes)
    pairs = ((part, decisions.carried(part)) for part in edit.table(table).partitions.values())
    edit.put(table, [new for old, new in pairs if new != old])


class _Decisions:
    """A decision names a fingerprint only by its hash, so each version of the code is tried."""

    def __init__(self, edit: Transaction, table: str, codes: Iterable[Built]) -> None:
        self._edit, self._table = edit, table
        self._codes = [(code, b.header) for b in codes for code in b.code.dated or [b.code]]

    def carried(self, part: Partition) -> Partition:
        version = part.published
        if version and _HAS_FAILURE in bytes(version.packed_verdicts):
            part = replace(
                part, published=version.with_verdicts(_without_samples(version.verdicts))
            )
        if part.hold:
            part = replace(part, hold=self._without_values(part.key, part.hold))
        if part.approved:
            part = replace(part, approved=self._followed(part.key, part.approved))
        if part.rolled_back_from:
            part = replace(part, rolled_back_from=self._followed(part.key, part.rolled_back_from))
        return part

    def _without_values(self, key: PartitionKey, hold: Hold) -> Hold:
        """Return a hold that quotes no row. It keeps its rejected rows if its inputs are clean."""
        is_clean = any(hold.fingerprint.inputs == inputs.get(key, "") for inputs in self._after)
        return replace(
            hold,
            reason=without_values(hold.reason),
            verdicts=_without_samples(hold.verdicts),
            rejects=hold.rejects if is_clean else None,
        )

    def _followed(self, key: PartitionKey, value: str) -> str:
        """Return what a fingerprint has become, or itself if it is not of the present inputs."""
        for code, _ in self._codes:
            for before, after in zip(self._before, self._after, strict=True):
                if Fingerprint(code.hash, before.get(key, ""), "").value == value:
                    return Fingerprint(code.hash, after.get(key, ""), "").value
        return value

    @cached_property
    def _before(self) -> list[InputHashes]:
        return self._inputs(self._edit.base)

    @cached_property
    def _after(self) -> list[InputHashes]:
        return self._inputs(self._edit)

    def _inputs(self, lake: LakeState) -> list[InputHashes]:
        calendar = calendar_of(self._edit.base)
        return [input_hashes(self._table, *code, lake, calendar) for code in self._codes]


def _without_samples(verdicts: Verdicts) -> Verdicts:
    return tuple(masked_verdict(verdict, None) for verdict in verdicts)
