"""Bookmarks, which name the last release of a lake that Dagster has recorded.

Dagster's database holds the bookmark. A marker file repeats it, so that an idle build can check
it without importing Dagster.
"""

from pathlib import Path

from lakehouse.hashing import hash_of
from lakehouse.settings import Settings
from lakehouse.storage.metadata.release import Release


def bookmark_key(release: Release) -> str:
    """Return the key of this lake's bookmark. One Dagster instance can follow several lakes."""
    return f"lakehouse-{hash_of(release.store.location)[:12]}"


def bookmark(release: Release) -> str:
    """Return a release's bookmark. Its time makes it unique even if the lake is recreated."""
    return f"{release.number} {release.manifest.published_at}"


def is_recorded(settings: Settings, release: Release) -> bool:
    """Return whether the marker file says that Dagster has recorded this release."""
    marker = _marker(settings, release)
    recorded = marker.read_text(errors="replace") if marker.exists() else ""
    return not release.number or recorded == bookmark(release)


def mark_recorded(settings: Settings, release: Release) -> None:
    """Write the marker file, to say that Dagster has recorded this release."""
    marker = _marker(settings, release)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_text(bookmark(release))


def _marker(settings: Settings, release: Release) -> Path:
    """Return the marker's path. It is beside Dagster's database, so that both are lost together."""
    return settings.dagster_home / "history" / f".{bookmark_key(release)}"
