"""The folder of the Dagster instance, handled without importing Dagster."""

from pathlib import Path
from uuid import uuid4

from lakehouse.settings import Settings

_CONFIGURATION = """\
telemetry:
  enabled: false
nux:
  enabled: false

# A backfill of a run a day leaves room for the nightly build.
concurrency:
  runs:
    tag_concurrency_limits:
      - {key: dagster/backfill, limit: 2}

# Dagster's own SQLite storage, with per-day events written in bulk.
instance_class:
  module: lakehouse.orchestration.instance
  class: BulkInstance
"""


def prepare_home(settings: Settings) -> Path:
    """Create the instance's folder, and return its path.

    A `dagster.yaml` is written only if the folder is ours and has none.
    """
    home = settings.dagster_home
    home.mkdir(parents=True, exist_ok=True)
    is_ours = home.resolve() == (settings.home.expanduser() / "dagster").resolve()
    if is_ours and not (home / "dagster.yaml").exists():
        temporary = home / f".{uuid4().hex}.yaml"
        temporary.write_text(_CONFIGURATION)
        temporary.replace(home / "dagster.yaml")
    return home
