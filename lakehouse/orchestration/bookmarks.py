"""Bookmarks, which name the last release of a lake that Dagster has recorded.

The run that records a release is tagged with its bookmark (`run_tags.py`). A marker file repeats
it, so that an idle build can check it without importing Dagster.
"""

from pathlib import Path

from lakehouse.engine.workspace.workspace import Workspace
from lakehouse.hashing import hash_of
from lakehouse.storage.metadata.release import Release


def bookmark_key(workspace: Workspace) -> str:
    """Return the key of a lake's bookmark. Each lake, and each key prefix, has its own history."""
    settings = workspace.settings
    own = filter(None, [workspace.project.key_prefix, settings.env and f"env-{settings.env}"])
    return "-".join(["lakehouse", hash_of(str(settings.lake_path))[:12], *own])


def bookmark(release: Release) -> str:
    """Return a release's bookmark. Its time makes it unique even if the lake is recreated."""
    return f"{release.number} {release.manifest.published_at}"


def is_recorded(workspace: Workspace, release: Release) -> bool:
    """Return whether the marker file says that Dagster has recorded this release."""
    marker = _marker(workspace)
    recorded = marker.read_text(errors="replace") if marker.exists() else ""
    return not release.number or recorded == bookmark(release)


def mark_recorded(workspace: Workspace, release: Release) -> None:
    """Write the marker file, to say that Dagster has recorded this release."""
    marker = _marker(workspace)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.write_text(bookmark(release))


def _marker(workspace: Workspace) -> Path:
    """Return the marker's path. It is beside Dagster's database, so that both are lost together."""
    return workspace.settings.dagster_home / "history" / f".{bookmark_key(workspace)}"
