"""What a table promises to those who read it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import date
from typing import Literal, NoReturn

from lakehouse.errors import DeclarationError, suggest
from lakehouse.tables.durations import Duration, parse_day, seconds_of
from lakehouse.tables.faults import checks_declaration
from lakehouse.tables.inputs import Input, Named, name_of
from lakehouse.tables.names import as_names

Compatibility = Literal["backward", "forward", "full"]
OBJECTIVES = {"freshness": 0.99, "latency": 0.99, "builds": 0.999, "ready_by": 0.95}
Severity = Literal["error", "warning"]
_TIME_OF_DAY = r"([01]\d|2[0-3]):[0-5]\d"


@dataclass(frozen=True)
class Reconcile:
    """Counts and totals that must agree, in each partition, with an input.

    Args:
        table: One of the table's inputs, over the window that `inputs` declares for it. Give a
            window here, such as `lh.trailing(sales, days=7)`, to add up another.
        totals: Pairs of SQL aggregates, this table's first: {"sum(revenue)": "sum(amount)"}.
        tolerance: The share by which they may differ. 0 is exact.
    """

    table: Named | str
    totals: Mapping[str, str]
    _: KW_ONLY
    tolerance: float = 0.001

    @checks_declaration
    def __post_init__(self) -> None:
        _check_share("Reconcile", "tolerance", self.tolerance)
        if not self.totals or not _is_text_by_name(self.totals):
            raise DeclarationError("Reconcile", "give totals, like {'sum(n)': 'count(*)'}.")

    @property
    def name(self) -> str:
        return name_of(self.table)

    def read_among(self, reads: Iterable[Input]) -> Input | None:
        """Return the window that it adds up, or None if its table is not one of `reads`."""
        read = next((read for read in reads if read.name == self.name), None)
        return self.table if read and isinstance(self.table, Input) else read


@dataclass(frozen=True, kw_only=True)
class Latency:
    """How long rows may take to be published. Each limit is by default the table's freshness.

    Args:
        event: From when a row happened.
        arrival: From when its delivery arrived.
        percentile: The share of the last seven days' rows, out of 100, that must be in time.
    """

    event: Duration | None = None
    arrival: Duration | None = None
    percentile: float = 95

    @checks_declaration
    def __post_init__(self) -> None:
        for limit in (self.event, self.arrival):
            seconds_of(limit, "Latency")
        if not (isinstance(self.percentile, int | float) and 1 < self.percentile <= 100):
            raise DeclarationError("Latency", "write the percentile out of 100, such as 95.")


@dataclass(frozen=True, kw_only=True)
class Cost:
    """Limits on a month's work, here and upstream, for each million rows that it delivered.

    Args:
        cpu_seconds, bytes_read, bytes_stored: As `lakehouse cost` shows them.
        money: In the currency of the LAKEHOUSE_PRICE_* settings.
        monthly_rise: The share by which any of these may exceed the month before.
    """

    cpu_seconds: float | None = None
    bytes_read: float | None = None
    bytes_stored: float | None = None
    money: float | None = None
    monthly_rise: float | None = None

    @checks_declaration
    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                problem = f"{name}={limit!r} is not a valid limit. Give a number of zero or more."
                raise DeclarationError("Cost", problem, value=limit)


@dataclass(frozen=True, kw_only=True)
class Contract:
    """What a table promises, in seven clauses with defaults. Changing one never rewrites a row.

    Args:
        owner: The team or e-mail address that produces the table, and answers for it.
        consumers: Those that rely on it.
        freshness: How far its newest event may lag the clock, days off apart. By default, twice
            the cadence of its sources.
        backlog: How long a delivery may wait to reach it. By default, the freshness.
        max_invalid: The share of a partition's rows that may be quarantined before the partition
            is held. 5% by default. Gold allows none.
        wait: Hold a partition while any input that it reads is missing or held, rather than
            publish it as incomplete.
        volume: The share by which the rows of a partition, or of a dimension's snapshot, may
            differ from what those before lead one to expect. The default widens for a noisy or
            small table, unless the check is given a severity. None switches it off.
        max_nulls: By column, the share of a partition's rows that may be null.
        sequence: An integer column that must skip no number.
        references: By column, or tuple of columns, the table whose key it must hold.
        reconcile: Totals that must agree with an input's.
        checks: By name, SQL that selects a partition's rows at fault.
        compatibility: How its columns may change once published. None allows anything.
        dictionary: Each column must have a description.
        allow_personal: With False, a personal column is refused when the project is loaded.
        until: The last day on which it can be queried, for a table that a newer one replaces.
        reproduce_every: How old its last reproduction may be.
        evidence: The kinds of attestation that it must have, such as "licence".
        latency, cost: See `Latency` and `Cost`.
        replay_day, replay_month: How long it may take to recover that much from bronze.
        drill_every: How old the drill that measured that may be.
        ready_by: The local time, such as "06:00", by which the day before must be published.
        objectives: The share of the time, rows, builds or days that must be good over 30 days, for
            "freshness", "latency", "builds" and "ready_by". None switches one off.
        severity: By check, "error" or "warning", where the default does not suit.
    """

    owner: str | None = None
    consumers: Sequence[str] = ()

    freshness: Duration | None = None
    backlog: Duration | None = None

    max_invalid: float | None = None
    wait: bool = False
    volume: float | None = 0.3
    max_nulls: Mapping[str, float] = field(default_factory=dict)
    sequence: str | None = None
    references: Mapping[str | tuple[str, ...], Named | str] = field(default_factory=dict)
    reconcile: Reconcile | Sequence[Reconcile] = ()
    checks: Mapping[str, str] = field(default_factory=dict)

    compatibility: Compatibility | None = "backward"
    dictionary: bool = False
    until: date | str | None = None

    reproduce_every: Duration = "30d"
    evidence: Sequence[str] = ()

    latency: Latency = Latency()
    cost: Cost = Cost()

    replay_day: Duration = "15m"
    replay_month: Duration = "2h"
    drill_every: Duration = "90d"

    ready_by: str | None = None
    objectives: Mapping[str, float | None] = field(default_factory=dict)
    severity: Mapping[str, Severity] = field(default_factory=dict)

    allow_personal: bool = True

    @checks_declaration
    def __post_init__(self) -> None:
        object.__setattr__(self, "consumers", as_names(self.consumers))
        object.__setattr__(self, "evidence", as_names(self.evidence))
        for name in ("max_nulls", "references", "checks", "severity", "objectives"):
            if not isinstance(getattr(self, name), Mapping):
                _refuse(f"give {name} as a mapping.")
        if not _is_text_by_name(self.checks) or not isinstance(self.sequence, str | None):
            _refuse("give checks as SQL by name, and sequence as one column's name.")
        for name, kind in (("latency", Latency), ("cost", Cost)):
            if not isinstance(getattr(self, name), kind):
                _refuse(f"give {name} as lh.{kind.__name__}(...).")
        if not all(isinstance(each, Reconcile) for each in self.reconciliations):
            _refuse("give reconcile as lh.Reconcile(...), or a list of them.")
        for clause in fields(self):
            if clause.type in (Duration, Duration | None):
                self.seconds(clause.name)
        self._check_shares()
        if self.compatibility not in ("backward", "forward", "full", None):
            _refuse("compatibility is 'backward', 'forward', 'full' or None.", self.compatibility)
        if not {*self.severity.values()} <= {"error", "warning"}:
            _refuse("a severity is 'error' or 'warning'.")
        self._check_objectives()
        object.__setattr__(self, "until", self.last_day)

    def _check_shares(self) -> None:
        nulls = {f"max_nulls[{name!r}]": share for name, share in self.max_nulls.items()}
        for name, share in {"max_invalid": self.max_invalid, **nulls}.items():
            if share is not None:
                _check_share("Contract", name, share)
        if self.volume is not None:
            _check_share("Contract", "volume", self.volume, most=10)

    def _check_objectives(self) -> None:
        for name, target in self.objectives.items():
            if name not in OBJECTIVES:
                _refuse(f"there is no objective {name}. {suggest(name, OBJECTIVES)}", name)
            if target is not None and not (isinstance(target, float) and 0 < target < 1):
                _refuse(f"the objective {name} must be above 0 and below 1. Write 99.9% as 0.999.")
        if (at := self.ready_by) is not None and not re.fullmatch(_TIME_OF_DAY, str(at)):
            _refuse(f"ready_by={at!r} is not a valid time of day. Write it like '06:00'.", at)

    def seconds(self, name: str) -> float | None:
        """Return the duration in the field `name` as seconds, or None if it is not set."""
        return seconds_of(getattr(self, name), f"Contract({name}=)")

    @property
    def declares_volume(self) -> bool:
        """Whether `volume` is asked for, by a limit of its own or by a severity."""
        is_given = self.volume != Contract.volume or "volume" in self.severity
        return is_given and self.volume is not None

    @property
    def reconciliations(self) -> tuple[Reconcile, ...]:
        given = self.reconcile
        return tuple(given) if isinstance(given, list | tuple) else (given,)  # type: ignore[return-value]

    @property
    def dimensions(self) -> dict[tuple[str, ...], str]:
        """The name of the table that each tuple of columns refers to."""
        return {as_names(columns): name_of(table) for columns, table in self.references.items()}

    @property
    def last_day(self) -> date | None:
        return None if self.until is None else parse_day(self.until, "Contract", "until")


def _check_share(subject: str, name: str, share: object, most: float = 1) -> None:
    if not (isinstance(share, int | float) and 0 <= share <= most):
        problem = f"{name}={share!r} is not a valid share. Write 5% as 0.05."
        raise DeclarationError(subject, problem, value=share)


def _is_text_by_name(given: object) -> bool:
    return isinstance(given, Mapping) and all(isinstance(t, str) for t in (*given, *given.values()))


def _refuse(problem: str, value: object = None) -> NoReturn:
    raise DeclarationError("Contract", problem, value=value)
