"""The translation of verdicts into asset checks. Each clause of a contract is one check."""

from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from lakehouse.quoting import markdown_code
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey
from lakehouse.tables.verdict import Verdict

# These clauses check each partition, and also the whole table under a second name.
BY_PARTITION = ("completeness", "schema")
_WARN, _ERROR = dg.AssetCheckSeverity.WARN, dg.AssetCheckSeverity.ERROR


def check_name(clause: str, partition: PartitionKey) -> str:
    """Return the name of the asset check that reports a clause for a partition or a whole table."""
    return f"{clause}_overall" if partition == TABLE_WIDE and clause in BY_PARTITION else clause


def by_check(verdicts: Iterable[Verdict], partition: PartitionKey) -> dict[str, list[Verdict]]:
    """Group verdicts by asset check.

    A clause with nothing measured is left out, so that it does not show as passed.
    """
    groups: dict[str, list[Verdict]] = {}
    measured = set()
    for verdict in verdicts:
        groups.setdefault(verdict.contract, []).append(verdict)
        if verdict.passed is not None:
            measured.add(verdict.contract)
    return {check_name(name, partition): own for name, own in groups.items() if name in measured}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the most severe verdict: a blocking failure, else a warning, else the first."""
    return max(verdicts, key=lambda verdict: (verdict.blocks, verdict.failed))


def outcome(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Return the arguments that `AssetCheckEvaluation` and `AssetCheckResult` share."""
    failures = [verdict for verdict in verdicts if verdict.failed]
    shown = worst(failures) if failures else None
    faults = "; ".join([verdict.message for verdict in failures])
    figures = {verdict.check: _figure(verdict) for verdict in verdicts}
    return {
        "passed": shown is None,
        "severity": _WARN if shown and not shown.blocks else _ERROR,
        "description": markdown_code(faults) if faults else None,
        "metadata": figures | _evidence(shown) if shown else figures,
    }


def _figure(verdict: Verdict) -> str | float:
    if verdict.observed is None:
        return f"{verdict.outcome}: {verdict.message}"
    return float(verdict.observed)


def _evidence(verdict: Verdict) -> dict[str, Any]:
    measured = {"observed": verdict.observed, "threshold": verdict.threshold}
    metadata: dict[str, Any] = {n: float(v) for n, v in measured.items() if v is not None}
    if verdict.counts:
        counts = [(*reason.partition(": ")[::2], rows) for reason, rows in verdict.counts.items()]
        metadata["failures"] = table_metadata(["column", "rule", "rows"], counts)
    if verdict.samples:
        columns = list(dict.fromkeys(name for sample in verdict.samples for name in sample))
        rows = [[sample.get(name) for name in columns] for sample in verdict.samples]
        metadata["sample_rows"] = table_metadata(columns, rows)
    return metadata


def table_metadata(
    columns: Sequence[str], rows: Sequence[Sequence[object]]
) -> dg.TableMetadataValue:
    """Return rows as a table for Dagster's UI, with every cell as text."""
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(columns, row, strict=True))) for row in cells],
        dg.TableSchema([dg.TableColumn(name) for name in columns]),
    )
