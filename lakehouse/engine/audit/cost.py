"""What a table costs by the month, with all that is upstream of it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from lakehouse.contracts.catalog import BYTES_READ, BYTES_STORED, COST_RISE, CPU, MONEY
from lakehouse.engine.compile.tables import CompiledTable
from lakehouse.engine.runtime.context import Context
from lakehouse.engine.state.transaction import LakeState
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.records import Usage
from lakehouse.tables.verdict import Verdict

_SMALL_FILE = 16_000  # bytes, below which a file's overhead outweighs its rows
_MANY_FILES = 2_000
_MUCH = 0.25
_FEWEST_ROWS = 1_000  # to say anything of a million


@dataclass(frozen=True)
class MonthlyCost:
    """What a table cost in one month, and the likely causes if that is much."""

    month: str
    rows: int  # delivered rows that reached the table for the first time
    per_million: dict[str, float]  # by check. Empty if there were no rows
    causes: list[str]
    usage: Usage

    def rise(self, before: "MonthlyCost") -> tuple[float, str]:
        """Return the steepest rise on an earlier month, and the measure that it is in."""
        earlier = before.per_million
        rises = ((now / earlier[n] - 1, n) for n, now in self.per_million.items() if earlier.get(n))
        return max(rises, default=(0.0, ""))


def monthly_costs(workspace: Workspace, lake: LakeState, name: str) -> list[MonthlyCost]:
    """Return a table's cost in each month, oldest first."""
    months: dict[str, Usage] = defaultdict(Usage)
    rows: dict[str, int] = defaultdict(int)
    for table in workspace.project.ancestry(name):
        for day in lake.table(table).activity.values():
            months[day.key[:7]] += day.usage
            if table == name:
                rows[day.key[:7]] += day.usage.rows_delivered
    return [_month(workspace, month, rows[month], months[month]) for month in sorted(months)]


def _month(workspace: Workspace, month: str, rows: int, usage: Usage) -> MonthlyCost:
    settings, expires = workspace.settings, workspace.project.keep_releases is not None
    freed = usage.bytes_replaced if expires else 0
    stored = max(0, usage.bytes_written - freed)
    totals = {
        CPU.name: usage.cpu_seconds,
        BYTES_READ.name: usage.bytes_read,
        BYTES_STORED.name: stored,
    }
    # For a second and for a byte, in the order of `totals`.
    prices = (
        settings.price_cpu_hour / 3600,
        settings.price_gb_read / 1e9,
        settings.price_gb_month / 1e9,
    )
    if any(prices):
        totals[MONEY.name] = sum(a * b for a, b in zip(totals.values(), prices, strict=True))
    causes = []
    if usage.rows_redone > _MUCH * usage.rows_built:
        share = usage.rows_redone / usage.rows_built
        causes.append(f"full rebuilds: {share:.0%} of the rows built were for new code or --force")
    if usage.files_written > max(_MANY_FILES, usage.bytes_written / _SMALL_FILE):
        size = usage.bytes_written / usage.files_written / 1000
        causes.append(
            f"small files: {usage.files_written:,} of {size:.0f} kB on average. "
            "Deliver less often, and run `lakehouse maintain`"
        )
    if not expires and usage.bytes_replaced > _MUCH * usage.bytes_written > 0:
        share = usage.bytes_replaced / usage.bytes_written
        causes.append(
            f"no retention: {share:.0%} of what was written replaced rows that are still kept. "
            "Set keep_releases, and run `lakehouse maintain`"
        )
    per_million = {name: total * 1e6 / rows for name, total in totals.items()} if rows else {}
    return MonthlyCost(month, rows, per_million, causes, usage)


def cost(context: Context, table: CompiledTable) -> Iterator[Verdict]:
    """Check this month's cost against the limits, and against the month before."""
    if not table.has(CPU):
        return
    limits, month = table.contract.cost, str(context.calendar.today)[:7]
    costs = monthly_costs(context.workspace, context.transaction, table.name)
    months = [each for each in costs if each.rows]
    now = months.pop() if months and months[-1].month == month else None
    likely = f". Likely cause: {now.causes[0]}" if now and now.causes else ""
    for check in (CPU, BYTES_READ, BYTES_STORED, MONEY):
        limit = table.limits[check.name]
        if now and check.name in now.per_million:
            fault = f"{check.name} is {{}} for a million rows"
            verdict = _explained(check.judge(now.per_million[check.name], limit, fault), likely)
            too_few = replace(verdict, passed=None, message="too few rows this month to judge by")
            yield verdict if now.rows >= _FEWEST_ROWS else too_few
        elif check is not MONEY or limit is not None:
            why = "no price is set" if now else "no row was delivered this month"
            yield check.unmeasured(why, limit)
    if now and months and min(now.rows, months[-1].rows) >= _FEWEST_ROWS:
        rise, what = now.rise(months[-1])
        fault = f"{what} for a million rows is up {{}} on {months[-1].month}"
        yield _explained(COST_RISE.judge(rise, limits.monthly_rise, fault), likely)
    else:
        yield COST_RISE.unmeasured("it takes two months with enough rows", limits.monthly_rise)


def _explained(verdict: Verdict, cause: str) -> Verdict:
    return replace(verdict, message=verdict.message + cause) if verdict.failed else verdict
