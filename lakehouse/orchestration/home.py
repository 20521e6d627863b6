"""The folder of the Dagster instance, handled without importing Dagster."""

from pathlib import Path
from uuid import uuid4

from lakehouse.hashing import hash_of
from lakehouse.settings import Settings
from lakehouse.storage.release import Release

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
    """Create the instance's folder. We configure it only if it is ours and has no configuration."""
    home = settings.dagster_home
    home.mkdir(parents=True, exist_ok=True)
    is_ours = home.resolve() == (settings.home.expanduser() / "dagster").resolve()
    if is_ours and not (home / "dagster.yaml").exists():
        draft = home / f".{uuid4().hex}.yaml"
        draft.write_text(_CONFIGURATION)
        draft.replace(home / "dagster.yaml")
    return home


def bookmark_key(release: Release) -> str:
    """One instance can follow several lakes."""
    return f"lakehouse-{hash_of(str(release.store.root))[:12]}"


def bookmark(release: Release) -> str:
    """The time tells a release from its namesake in a lake that was deleted and built again."""
    return f"{release.number} {release.manifest.published_at}"


def is_reported(settings: Settings, release: Release) -> bool:
    note = _note(settings, release)
    return not release.number or (note.exists() and note.read_text() == bookmark(release))


def note_reported(settings: Settings, release: Release) -> None:
    note = _note(settings, release)
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(bookmark(release))


def _note(settings: Settings, release: Release) -> Path:
    """Beside Dagster's database, so that the two are lost together."""
    return settings.dagster_home / "history" / f".{bookmark_key(release)}"
