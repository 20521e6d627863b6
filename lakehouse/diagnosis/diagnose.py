"""Marking each partition with its state, and putting each mark down to a problem."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from lakehouse.diagnosis import causes, commands
from lakehouse.diagnosis.evidence import Evidence
from lakehouse.diagnosis.holds import held
from lakehouse.diagnosis.reach import consumers_of, reach
from lakehouse.diagnosis.states import STATES, Diagnosis, Mark, Problem, State, in_words, worst
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.storage.metadata.inventory import Damage
from lakehouse.tables.partitioning import TABLE_WIDE, PartitionKey, Period
from lakehouse.tables.project import Project

_OPEN = Mark("incomplete", "its period has not ended")


def diagnose(
    workspace: Workspace, scope: Scope | None = None, damage: Sequence[Damage] = ()
) -> Diagnosis:
    """Return the state of what is in a scope, or of everything. Orphans are always included.

    It plans a build and lists the lake's files, and publishes nothing. `damage` is any that the
    caller has found by hashing.
    """
    project, scope = workspace.project, scope or workspace.scope()
    evidence = Evidence.gather(workspace, scope.tables, damage)
    findings = _Findings(evidence)
    for name in evidence.tables:
        findings.examine(name)
    for problem in causes.orphaned(evidence):
        findings.add(problem)
    marks = {name: dict(sorted(own.items())) for name, own in findings.marks.items()}
    if scope.period != Period():
        for name in evidence.tables:
            partitioning = evidence.calendar.partitioning(project.tables[name].grain)
            inside = {TABLE_WIDE, *partitioning.within(scope.period)}
            marks[name] = {key: mark for key, mark in marks[name].items() if key in inside}
    problems = [case.problem_in(project) for case in findings.cases]
    if env := workspace.settings.env:
        own = f"{commands.BUILD} --env {env}"
        problems = [replace(p, command=own) if p.command == commands.BUILD else p for p in problems]
    shown = [p for p in problems if any(marks[name].keys() & p.touches(name) for name in marks)]
    return Diagnosis(
        project,
        evidence.release,
        evidence.calendar,
        sorted(shown, key=lambda problem: STATES.index(problem.state)),
        marks,
        [step for steps in evidence.steps.values() for step in steps.values()],
        evidence.damage,
        evidence.obstacles,
        list(evidence.lags()),
    )


@dataclass
class _Case:
    """A problem while its effects are being found. Both mappings are by table."""

    problem: Problem
    reach: dict[str, set[PartitionKey]]  # what reads its partitions, unless it is only stale
    affected: dict[str, set[PartitionKey]] = field(default_factory=lambda: defaultdict(set))

    def own(self, table: str) -> set[PartitionKey]:
        return set(self.problem.partitions if table == self.problem.table else ())

    def problem_in(self, project: Project) -> Problem:
        """Return the problem with its effects, and with the people whom they concern."""
        effects = ((name, keys - self.own(name)) for name, keys in self.affected.items())
        affected = {name: tuple(sorted(keys)) for name, keys in effects if keys}
        if (table := project.tables.get(self.problem.table)) is None:
            return self.problem
        consumers = consumers_of(project, [table.name, *affected])
        owner = table.contract.owner
        return replace(self.problem, affected=affected, owner=owner, consumers=consumers)


class _Findings:
    """The marks and problems of the tables that have been examined, which is in build order."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.cases: list[_Case] = []
        self._holds_seen: set[str] = set()  # the tables whose holds are among the cases
        self.marks: dict[str, dict[PartitionKey, Mark]] = {name: {} for name in evidence.tables}

    def examine(self, name: str) -> None:
        """Mark a table's partitions, and give each mark a problem, here or upstream."""
        evidence = self.evidence
        self._mark_records(name)
        for find in (causes.damaged, self._held, causes.unread, causes.changed):
            for problem in find(evidence, name):
                self.add(problem)
        for problem in causes.rolled_back(evidence, name):
            if not self._blame(name, set(problem.partitions), {"rolled_back"}):
                self.add(problem)
        self._mark_effects(name)
        self._put_holds_before_repairs(name)

        work = {step.partition for step in evidence.work(name)}
        self._explain(name, work - self._explained(name, by=commands.BUILD), {"stale"})
        self._explain(name, self.marks[name].keys() - self._explained(name), set(STATES))
        for part in evidence.partitions(name):
            if part.is_incomplete(evidence.calendar.now):
                self.marks[name].setdefault(part.key, _OPEN)

    def _held(self, evidence: Evidence, name: str) -> Iterator[Problem]:
        """Yield a table's own holds, and those of its database's other tables, which hold it."""
        together = {name, *evidence.workspace.project.with_whole_transactions([name])}
        for table in evidence.tables:
            if table in together and table not in self._holds_seen:
                self._holds_seen.add(table)
                yield from held(evidence, table)

    def add(self, problem: Problem) -> None:
        """Record a problem, mark its partitions, and work out which others it reaches."""
        for key in problem.partitions:
            self._mark(problem.table, key, Mark(problem.state, problem.cause))
        spreads = problem.state not in ("stale", "orphaned")
        reached = reach(self.evidence, problem.table, problem.partitions) if spreads else {}
        self.cases.append(_Case(problem, reached))

    def _mark(self, table: str, key: PartitionKey, mark: Mark) -> None:
        """Give a partition a mark, unless it has one that is as bad."""
        marks = self.marks.setdefault(table, {})
        if key not in marks or worst([marks[key].state, mark.state]) != marks[key].state:
            marks[key] = mark

    def _mark_records(self, name: str) -> None:
        """Mark what a table's records and the plan say outright."""
        for part in self.evidence.partitions(name):
            if part.hold:
                self._mark(name, part.key, Mark("held", part.hold.reason))
            elif part.published and part.gaps:
                self._mark(name, part.key, Mark("incomplete", "an input is missing or held"))
        for key, step in self.evidence.steps[name].items():
            if step.action != "stay_held":
                self._mark(name, key, Mark("stale" if step.is_work else "rolled_back", step.reason))

    def _mark_effects(self, name: str) -> None:
        """Mark the published partitions that rest on one that is not sound."""
        published = self.evidence.release.table(name).published
        for case in self.cases:
            keys = case.reach.get(name, set()) - case.own(name)
            reason = f"it rests on {case.problem.table}, which is {in_words(case.problem.state)}"
            for key in keys & published.keys():
                self._mark(name, key, Mark("incomplete", reason))
            case.affected[name] |= keys & self.marks[name].keys()

    def _put_holds_before_repairs(self, name: str) -> None:
        """Give damage in held partitions the hold's remedy, since a repair would be held too."""
        holds = self.evidence.release.table(name).holds.keys()
        for case in self.cases:
            if case.problem.state == "damaged" and (keys := case.own(name)) and keys <= holds:
                causes = (c for c in self.cases if keys & (c.own(name) | c.affected[name]))
                if hold := next((c.problem for c in causes if c.problem.state == "held"), None):
                    advice = f"It cannot be repaired while it is held. {hold.advice}"
                    case.problem = replace(case.problem, advice=advice, command=hold.command)

    def _explained(self, name: str, by: str | None = None) -> set[PartitionKey]:
        """Return a table's partitions that have a problem, or one that a given command fixes."""
        cases = (case for case in self.cases if by in (None, case.problem.command))
        return {key for case in cases for key in case.own(name) | case.affected[name]}

    def _blame(self, name: str, keys: Set[PartitionKey], states: Set[State]) -> bool:
        """Put partitions down to the problems in or above their table, and say if there is one."""
        project = self.evidence.workspace.project
        above = project.upstream([name])
        if "held" in states:
            above |= project.with_whole_transactions(above)
        cases = [c for c in self.cases if c.problem.table in above and c.problem.state in states]
        for case in cases:
            case.affected[name] |= keys
        return bool(cases)

    def _explain(self, name: str, keys: Set[PartitionKey], states: Set[State]) -> None:
        """Put partitions down to an existing problem, or else add one that a build fixes."""
        if keys and not self._blame(name, keys, states):
            step = self.evidence.steps[name].get(first := min(keys))
            state, reason = Mark("stale", step.reason) if step else self.marks[name][first]
            cause = "never built" if reason == "missing" else reason
            advice = commands.BUILD_ADVICE
            self.add(Problem(state, name, tuple(sorted(keys)), cause, advice, commands.BUILD))
