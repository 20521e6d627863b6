"""What a build was asked to do."""

from dataclasses import dataclass, field
from typing import Literal

from lakehouse.engine.plan.scope import Scope


@dataclass(frozen=True)
class BuildRequest:
    """The arguments of one build. They do not change while it runs."""

    scope: Scope = field(default_factory=Scope)
    # A plan runs as few queries as it can. A replay skips the checks against other partitions.
    mode: Literal["build", "plan", "replay"] = "build"
    force: bool = False  # rebuild what is up to date too, and allow partitions to be dropped
    atomic: bool = False  # make one release, however long the range
    is_staging: bool = False  # an environment's build also takes new deliveries, to publish later
    run_id: str = ""
    one_at_a_time: bool = False  # give each partition and each delivery a batch of its own
