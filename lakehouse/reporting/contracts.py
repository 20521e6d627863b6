"""A table's contract with its evidence: how each of its terms stands now."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakehouse.contracts.check import Term
from lakehouse.engine.audit.tables import audit_release
from lakehouse.engine.compile.tables import DescribedColumn
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey
from lakehouse.tables.verdict import Verdict

_GRAVITY = ["passed", "not measured", "warning", "failed"]


@dataclass(frozen=True)
class CheckStatus:
    clause: str
    check: str
    description: str
    severity: str
    limit: str
    observed: str
    outcome: str
    evidence: str


@dataclass(frozen=True)
class ContractDocument:
    table: str
    description: str
    owner: str | None
    consumers: Sequence[str]
    release: int | None
    columns: list[DescribedColumn]
    checks: list[CheckStatus]


def documents(
    workspace: Workspace, release: Release, names: Sequence[str]
) -> list[ContractDocument]:
    """Partitions stand by their last verdicts. What goes by the clock is measured now."""
    measured = audit_release(workspace, release, names) if release.number else []
    found = []
    for name in names:
        table, verdicts = workspace.tables[name], dict[str, dict[PartitionKey, Verdict]]()
        for key, part in sorted(release.table(name).partitions.items()):
            for verdict in part.verdicts:
                verdicts.setdefault(verdict.check, {})[key] = verdict
        verdicts |= {r.verdict.check: {r.partition: r.verdict} for r in measured if r.table == name}
        declared = table.declared
        found.append(
            ContractDocument(
                name,
                declared.description,
                declared.contract.owner,
                declared.contract.consumers,
                release.number or None,
                table.dictionary,
                [_status(term, verdicts.get(term.check.name, {})) for term in table.terms],
            )
        )
    return found


def gravest(outcomes: Sequence[str]) -> str:
    return max(outcomes, key=_GRAVITY.index, default="not measured")


def _status(term: Term, verdicts: dict[PartitionKey, Verdict]) -> CheckStatus:
    """By the latest partition that fails, or else the latest that was measured."""
    check = term.check
    failed = [key for key, verdict in verdicts.items() if verdict.failed]
    measured = [key for key, verdict in verdicts.items() if verdict.passed is not None]
    blocked = [key for key in failed if verdicts[key].blocks]
    key = next(reversed(blocked or failed or measured or list(verdicts)), TABLE_WIDE)
    shown = verdicts.get(key) or check.unmeasured("")
    evidence = shown.message if not shown.passed else ""
    if len(verdicts) > 1 and failed:
        evidence = f"{len(failed):,} of {len(measured):,} partitions fail. {key}: {evidence}"
    elif len(verdicts) > 1 and measured:
        evidence = f"all {len(measured):,} measured partitions pass"
    return CheckStatus(
        check.clause,
        check.name,
        check.description,
        "error" if term.check.is_error else "warning",
        ", ".join(filter(None, [check.show(term.limit), term.detail])) or "none",
        check.show(shown.observed),
        shown.outcome,
        evidence,
    )
