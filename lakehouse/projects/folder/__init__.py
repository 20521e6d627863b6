"""The loader for a folder of SQL files, with YAML beside them."""

from pathlib import Path

SETTINGS = ("lakehouse.yaml", "lakehouse.yml")


def settings_file(folder: Path) -> Path | None:
    """Return the file that makes a folder a project, if it has one."""
    return next((folder / name for name in SETTINGS if (folder / name).is_file()), None)
