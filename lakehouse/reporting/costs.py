"""What `lakehouse cost` shows: each table's months, and how long its builds take."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lakehouse.contracts.catalog import BYTES_READ, BYTES_STORED, CPU, MONEY
from lakehouse.contracts.check import Check
from lakehouse.engine.audit.cost import MonthlyCost, monthly_costs
from lakehouse.engine.audit.latency import percentile
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.serving.query import query_rows


@dataclass(frozen=True)
class TableCost:
    """One table's cost by month, and the duration of its builds."""

    table: str
    months: list[MonthlyCost]
    builds: int
    seconds: dict[str, float]  # its own share of a build, at each percentile
    slowest_release: int | None


def costs(workspace: Workspace, release: Release, names: Sequence[str]) -> list[TableCost]:
    """Return the cost of each named table, from the usage that its releases recorded."""
    builds = query_rows(release, "SELECT table_name, seconds, release FROM meta.builds")
    found = []
    for name in names:
        own = [(seconds, number) for table, seconds, number in builds if table == name and seconds]
        times = Counter(seconds for seconds, _ in own)
        spread = {f"p{rank}": percentile(times, rank) for rank in (50, 95, 99) if own}
        months = monthly_costs(workspace, release, name)
        found.append(TableCost(name, months, len(own), spread, max(own)[1] if own else None))
    return found


def cost_measures(months: Iterable[MonthlyCost]) -> list[Check]:
    """Return the measures to show for some months. Money is one only if it has been priced."""
    measures = [CPU, BYTES_READ, BYTES_STORED]
    is_priced = any(MONEY.name in month.per_million for month in months)
    return [*measures, MONEY] if is_priced else measures
