"""How far Dagster has been told of a lake's releases."""

from pathlib import Path

from lakehouse.hashing import hash_of
from lakehouse.settings import Settings
from lakehouse.storage.metadata.release import Release


def bookmark_key(release: Release) -> str:
    """One instance can follow several lakes."""
    return f"lakehouse-{hash_of(release.store.location)[:12]}"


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
