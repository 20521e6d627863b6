"""A table's contract, with the current outcome of each of its checks."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakehouse.contracts.check import Term
from lakehouse.engine.audit.tables import audit_release
from lakehouse.engine.compile.tables import DescribedColumn
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.metadata.release import Release
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey
from lakehouse.tables.verdict import Verdict


@dataclass(frozen=True)
class CheckStatus:
    """One check of a contract: its limit, what was observed, and the outcome."""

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
    """What `lakehouse contract` shows of one table."""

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
    """Return each table's contract with the status of its checks.

    Partition checks show their recorded verdicts. Checks that depend on the time run now.
    """
    measured = audit_release(workspace, release, names) if release.number else []
    found = []
    for name in names:
        table = workspace.tables[name]
        verdicts: dict[str, dict[PartitionKey, Verdict]] = {}
        for key, part in sorted(release.table(name).partitions.items()):
            for verdict in part.verdicts:
                verdicts.setdefault(verdict.check, {})[key] = verdict
        verdicts |= {r.verdict.check: {r.partition: r.verdict} for r in measured if r.table == name}
        owner, consumers = table.contract.owner, table.contract.consumers
        checks = [_status(term, verdicts.get(term.check.name, {})) for term in table.terms]
        description, number = table.declared.description, release.number or None
        found.append(
            ContractDocument(name, description, owner, consumers, number, table.dictionary, checks)
        )
    return found


def _status(term: Term, verdicts: dict[PartitionKey, Verdict]) -> CheckStatus:
    """Summarise a check by its latest failing partition, or else its latest measured one."""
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
        "error" if check.is_error else "warning",
        ", ".join(filter(None, [check.show(term.limit), term.detail])) or "none",
        check.show(shown.observed),
        shown.outcome,
        evidence,
    )
