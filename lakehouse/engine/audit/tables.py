"""Running every check on a table as a whole, against the context's clock."""

from collections.abc import Iterable

from lakehouse.contracts.catalog import graded
from lakehouse.engine.audit.completeness import completeness
from lakehouse.engine.audit.cost import cost
from lakehouse.engine.audit.freshness import Freshness
from lakehouse.engine.audit.latency import latency
from lakehouse.engine.audit.recovery import recoverability, reproducibility
from lakehouse.engine.audit.schema import schema
from lakehouse.engine.runtime.context import Context, open_context
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.io.overlay import overlay
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import CheckResult
from lakehouse.tables.partitioning import TABLE_WIDE

_CLAUSES = (completeness, schema, reproducibility, latency, cost, recoverability)


def audit_tables(context: Context, names: Iterable[str]) -> list[CheckResult]:
    """Check some tables. Indicators are left out, as the tables they watch have the contracts."""
    clauses, results = (Freshness(context).verdicts, *_CLAUSES), []
    for name in context.workspace.project.contracted(names):
        table = context.tables[name]
        verdicts = graded(table.contract, (v for clause in clauses for v in clause(context, table)))
        results += [CheckResult(name, TABLE_WIDE, verdict) for verdict in verdicts]
    return results


def audit_release(
    workspace: Workspace, release: Release, names: Iterable[str]
) -> list[CheckResult]:
    """Check some tables as a release has them. Nothing is recorded."""
    with (
        overlay(release.store) as store,
        open_context(workspace, Transaction(release, store)) as context,
    ):
        return audit_tables(context, names)
