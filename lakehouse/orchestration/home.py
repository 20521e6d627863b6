"""The folder of the Dagster instance, handled without importing Dagster."""

import os
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from lakehouse.hashing import hash_of
from lakehouse.paths import is_plain_path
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

# Ends a run that never starts, or never finishes cancelling, so that it leaves the queue.
run_monitoring:
  enabled: true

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
    is_ours = home.resolve() == (settings.own_folder / "dagster").resolve()
    if is_ours and not (home / "dagster.yaml").exists():
        temporary = home / f".{uuid4().hex}.yaml"
        temporary.write_text(_CONFIGURATION)
        temporary.replace(home / "dagster.yaml")
    return home if is_plain_path(home) else _link_to(home)


def _link_to(home: Path) -> Path:
    """Return a lasting link to a folder, since Dagster puts its path in a SQLite URL as it is."""
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "lakehouse"
    cache.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (link := cache / hash_of(str(home))).symlink_to(home)
    return link
