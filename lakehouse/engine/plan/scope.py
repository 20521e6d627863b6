"""What a command was asked to cover."""

from dataclasses import dataclass, field
from datetime import timedelta

from lakehouse.tables.partitioning import Period

NO_DAYS = Period(end=Period().start)  # build only what the build itself makes stale


@dataclass(frozen=True)
class Scope:
    """Some tables, in build order, over a stretch of time."""

    tables: tuple[str, ...] = ()
    period: Period = field(default_factory=Period)
    quiet_for: timedelta | None = timedelta()  # leave files newer than this. None polls no source
    # Also build, published or not, all that deliveries taken after this release have rows for.
    follows: int | None = None


NOTHING = Scope((), NO_DAYS, quiet_for=None)  # for a release that holds only an operation's change
