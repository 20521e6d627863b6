"""The loader for dbt projects. dbt compiles one, and the result becomes declarations."""

from pathlib import Path


def is_dbt_project(folder: Path) -> bool:
    return (folder / "dbt_project.yml").is_file()
