"""What a diagnosis goes by: a release's records, its files, and what a build would do now."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from lakehouse.diagnosis.states import LogLag
from lakehouse.engine.build import Plan, plan
from lakehouse.engine.materialize.strategies import strategy_for
from lakehouse.engine.plan.planner import Planner
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.plan.steps import Step
from lakehouse.engine.state.transaction import Transaction
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.sources.connectors import landing_exists
from lakehouse.storage.metadata.inventory import Damage, evident_damage
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Delivery, Partition
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import PartitionKey


@dataclass(frozen=True)
class Evidence:
    """The facts about some tables, which are in build order and include all their inputs."""

    workspace: Workspace
    tables: tuple[str, ...]
    calendar: Calendar
    plan: Plan
    damage: Sequence[Damage]
    obstacles: Sequence[LakehouseError]

    @classmethod
    def gather(
        cls, workspace: Workspace, names: Iterable[str], known: Iterable[Damage]
    ) -> "Evidence":
        """Plan a build of some tables and all that they depend on, and look for damage."""
        project = workspace.project
        needed = project.upstream(names)
        needed = project.upstream(needed | project.with_whole_transactions(needed))
        tables = tuple(name for name in project.tables if name in needed)
        planned, obstacles = _plan(workspace, tables)
        release = planned.lake.base
        # After the plan, since reading files can reveal damage.
        damage = evident_damage(release, tables, {each.item.path for each in known})
        return cls(workspace, tables, workspace.calendar(release), planned, damage, obstacles)

    @property
    def release(self) -> Release:
        return self.plan.lake.base

    @cached_property
    def steps(self) -> dict[str, dict[PartitionKey, Step]]:
        """The plan's steps, without those for periods that have not ended and have no rows yet."""
        found: dict[str, dict[PartitionKey, Step]] = {name: {} for name in self.tables}
        for step in self.plan.steps:
            if step.table in found and not self._is_early(step):
                found[step.table][step.partition] = step
        return found

    def work(self, table: str) -> list[Step]:
        """Return what a build would do to a table, in order."""
        return [step for _, step in sorted(self.steps[table].items()) if step.is_work]

    def partitions(self, table: str) -> list[Partition]:
        """Return the records of a table's partitions that are in the calendar, in order."""
        keys = self.calendar.partitioning(self.workspace.tables[table].grain).keys
        return list(filter(None, map(self.release.table(table).partitions.get, keys)))

    def new_deliveries(self, source: str) -> list[Delivery]:
        """Return the deliveries that the next build would take."""
        known = self.release.table(source).deliveries
        return [d for key, d in self.plan.lake.table(source).deliveries.items() if key not in known]

    def lags(self) -> Iterator[LogLag]:
        """Yield how far behind its topic or database each source is, as the plan found it."""
        for name, poll in self.plan.lake.polls.items():
            if poll.lag:
                waited = self.calendar.now - (poll.lag.oldest or self.calendar.now)
                seconds = round(max(0.0, waited.total_seconds()), 3)
                yield LogLag(name, poll.lag.messages, seconds, poll.lag.held_bytes)
            elif poll.outages and self.workspace.project.tables[name].log:
                yield LogLag(name, problem=str(poll.outages[0]).removeprefix(f"{name}: "))

    def declared_at(self, table: str) -> str:
        return str(self.workspace.project.tables[table].declared_at)

    def _is_early(self, step: Step) -> bool:
        part, grain = step.record_in(self.release), self.workspace.tables[step.table].grain
        if part.published or part.hold or step.fingerprint.inputs or not grain:
            return False
        return self.calendar.partitioning(grain).period(step.partition).end > self.calendar.now


def _plan(workspace: Workspace, tables: tuple[str, ...]) -> tuple[Plan, list[LakehouseError]]:
    """Plan as much as can be planned, since a lake in trouble is when a diagnosis is needed."""
    release = workspace.current_release()
    with_polling, without_polling = Scope(tables), Scope(tables, quiet_for=None)
    has_input = release.number or landing_exists(workspace.settings)
    attempts = [with_polling, without_polling] if has_input else [without_polling]
    obstacles: list[LakehouseError] = []
    for scope in attempts:
        try:
            planned = plan(workspace, scope)
            return planned, [*obstacles, *planned.lake.outages]
        except DeclarationError:
            raise
        except LakehouseError as error:
            obstacles = [error]
    lake = Transaction(release, release.store)  # the records alone
    planner = Planner(workspace.tables, workspace.calendar(release), strategy_for)
    return Plan([s for name in tables for s in planner.stale(name, lake).values()], lake), obstacles
