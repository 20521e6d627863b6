"""The engine's entry points: `plan`, `build`, and `apply_change` for any other operation.

It puts the steps below it in order, and retries a lost commit. It reads and writes no row itself.
"""

from lakehouse.engine.build.loop import Plan, apply_change, build, plan
from lakehouse.engine.build.result import BuildResult

__all__ = ["BuildResult", "Plan", "apply_change", "build", "plan"]
