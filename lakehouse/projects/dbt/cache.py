"""Keeping a project's translation, so that dbt runs only when its answer may differ."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec
import yaml

from lakehouse.hashing import hash_of
from lakehouse.projects.dbt.landing import landed
from lakehouse.projects.dbt.translation import Translation
from lakehouse.projects.extracts import column_types, file_stamps, opened, stamp_of
from lakehouse.settings import Settings

OWN_FOLDERS = ("lake", "landing", "dagster", ".dbt")  # of a home, which may be in the project
_CODE = (".sql", ".yml", ".yaml", ".md", ".py", ".jinja", ".jinja2", ".j2")
_VARIABLE = re.compile(rb"""env_var\s*\(\s*['"](\w+)""")


class Cached(msgspec.Struct):
    """A translation, with all that it followed from."""

    translation: Translation
    code: str
    seeds: dict[str, str]  # the stamps of their files
    variables: list[str]  # of the environment
    environment: str  # a hash of their values
    stamps: dict[str, str]  # of each extract's files
    day: date | None  # on which it was made, if it may depend on that
    landing: dict[str, str] | None  # as `landed` had it, if a source is or may come to be there

    def holds(self, code: str, today: date, settings: Settings) -> bool:
        """Return whether dbt would compile the project as it did, and bring `stamps` up to date."""
        if (self.code, self.environment) != (code, environment_hash(self.variables)):
            return False
        if self.day not in (None, today) or self.seeds != file_stamps(self.seeds):
            return False
        if self.landing is not None and self.landing != landed(settings):
            return False
        for source, extract in self.translation.extracts.items():
            if (stamp := stamp_of(extract)) != self.stamps[source]:
                if extract.stamp or not self._has_same_columns(source):
                    return False
                self.stamps[source] = stamp
        return True

    def _has_same_columns(self, source: str) -> bool:
        import duckdb

        extract = self.translation.extracts[source]
        with suppress(duckdb.Error), opened(extract, self.translation.zone) as db:
            return column_types(db, extract) == extract.types
        return True  # it cannot be read just now, which the build will say


def read_cached(path: Path) -> Cached | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Cached)
    return None


def write_cached(path: Path, cached: Cached) -> None:
    fresh = path.with_suffix(f".{os.getpid()}")
    fresh.write_bytes(msgspec.json.encode(cached))
    fresh.replace(path)


def environment_hash(names: list[str]) -> str:
    return hash_of([os.getenv(name) for name in names])


def code_hash(folder: Path, settings: Settings) -> tuple[str, list[str]]:
    """Hash the project's files, its profile and this loader. Also name the variables in those."""
    digest = hashlib.sha256()
    names: set[bytes] = set()
    profiles = Path(os.getenv("DBT_PROFILES_DIR") or Path.home() / ".dbt", "profiles.yml")
    files = [
        *_files(folder, settings.home.resolve()),
        folder / profiles,
        *Path(__file__).parent.glob("*.py"),
    ]
    for path in sorted(path for path in files if path.is_file()):
        content = path.read_bytes() if path.suffix in _CODE else b""
        digest.update(os.fsencode(path) + hashlib.sha256(content).digest())
        names.update(_VARIABLE.findall(content))
    own = sorted(item for item in os.environ.items() if item[0].startswith("DBT_"))
    return hash_of(digest.hexdigest(), own, settings.dbt_vars), sorted(map(bytes.decode, names))


def _files(folder: Path, home: Path) -> Iterator[Path]:
    """Yield a project's code and its seeds. A package may be a link to a folder above."""
    seen = {home / name for name in OWN_FOLDERS}
    seeds: list[Path] = []
    for root, folders, names in os.walk(folder, followlinks=True):
        here = Path(root)
        if here.resolve() in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(here.resolve())
        is_project = "dbt_project.yml" in names
        if is_project:
            seeds += _seed_folders(here)
        skipped = ("target", "logs", "node_modules") if is_project else ()
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in skipped)
        endings = (*_CODE, ".csv") if any(map(here.is_relative_to, seeds)) else _CODE
        yield from (here / name for name in names if name.endswith(endings))


def _seed_folders(project: Path) -> list[Path]:
    with suppress(yaml.YAMLError, AttributeError, TypeError):  # dbt will say what is wrong
        given = yaml.safe_load((project / "dbt_project.yml").read_bytes())
        return [project / name for name in given.get("seed-paths", ["seeds"])]
    return []
