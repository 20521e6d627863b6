"""The project's own files: kept with each release, and imported again to reproduce one."""

import gzip
import hashlib
import importlib
import importlib.util
import json
import subprocess
import sys
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec
from pathlib import Path
from tempfile import TemporaryDirectory

from lakehouse.engine.compile.python_code import is_users_file
from lakehouse.errors import DamagedFileError, UsageError, one_line
from lakehouse.projects.folder import SETTINGS
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import CodeArchive
from lakehouse.tables.project import Project

_SQL_BESIDE = ("*.sql", "[!.]*/*.sql", "[!.]*/[!.]*/*.sql")


@dataclass(frozen=True)
class ProjectFiles:
    """A project's Python modules, and the .sql files beside them. Others might hold secrets."""

    module: str
    modules: Mapping[str, str]  # each one's path, under the folder that it is imported from
    contents: Mapping[str, bytes]  # by that path
    folder: Path | None

    @classmethod
    def of(cls, project: Project) -> "ProjectFiles":
        if project.recorded and not any(name.endswith(".py") for name in project.recorded):
            return cls(project.module, {}, project.recorded, project.folder)
        main = sys.modules.get(project.module)
        package = getattr(main, "__package__", None) or project.module
        modules, files = {}, dict[str, Path]()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or not file.endswith(".py"):
                continue
            if module is main or (name != "__main__" and is_users_file(name, file, package)):
                path = Path(file).absolute()
                root = _import_root(name, path)
                modules[name] = path.relative_to(root).as_posix()
                paths = [path]
                if not any(other.parent == path.parent for other in files.values()):
                    paths += [found for glob in _SQL_BESIDE for found in path.parent.glob(glob)]
                files |= {each.relative_to(root).as_posix(): each for each in paths}
        contents = {
            name: path.read_bytes() for name, path in sorted(files.items()) if path.is_file()
        }
        folder = files[modules[project.module]].parent if project.module in modules else None
        contents |= project.recorded
        return cls(
            project.module, dict(sorted(modules.items())), contents, project.folder or folder
        )

    def keep(self, store: ObjectStore) -> CodeArchive:
        """Write the files to the lake, unless it has them already."""
        sha256 = hashlib.sha256(self._archive).hexdigest()
        if not store.exists(_archive_path(sha256)):
            store.write(_archive_path(sha256), gzip.compress(self._archive, 3, mtime=0))
        return CodeArchive(sha256, self.module, *self._git)

    @cached_property
    def _archive(self) -> bytes:
        texts = {
            name: text.decode(errors="surrogateescape") for name, text in self.contents.items()
        }
        return json.dumps({"modules": self.modules, "files": texts}).encode()

    @cached_property
    def _git(self) -> tuple[str | None, bool | None]:
        """The commit, and whether a tracked file has changed or a project file is untracked."""
        command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "-b", "-uall", "-z"]
        if self.folder is None or "site-packages" in self.folder.parts:
            return None, None
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.run(
                command, cwd=self.folder, capture_output=True, check=True, timeout=10
            )
            head, *lines = output.stdout.decode(errors="replace").split("\0")
            names = tuple(Path(name).name for name in self.contents)
            is_dirty = any(
                line[:1] in ("1", "2", "u") or (line[:1] == "?" and Path(line[2:]).name in names)
                for line in lines
            )
            revision = head.rpartition(" ")[2]
            return (None if revision == "(initial)" else revision), is_dirty
        return None, None


def _import_root(module: str, path: Path) -> Path:
    """Return the folder that a module is imported from, given its file."""
    depth = module.count(".") + (1 if path.stem == "__init__" else 0)
    return path.parents[min(depth, len(path.parents) - 1)]


def _archive_path(sha256: str) -> str:
    return f"_code/{sha256}.json.gz"


@contextmanager
def recorded_project(store: ObjectStore, checkout: CodeArchive) -> Iterator[Project]:
    """Provide the project of some recorded code, whose modules replace today's meanwhile."""
    archive = b""
    with suppress(FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
        archive = gzip.decompress(store.read(_archive_path(checkout.files)))
    if hashlib.sha256(archive).hexdigest() != checkout.files:
        raise DamagedFileError(_archive_path(checkout.files), "Restore it from a backup.")
    recorded = json.loads(archive)
    with TemporaryDirectory(prefix="lakehouse-") as name:
        folder = Path(name)
        for own, text in recorded["files"].items():
            if (path := (folder / own).resolve()).is_relative_to(folder.resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode(errors="surrogateescape"))
        with _importing({module: folder / own for module, own in recorded["modules"].items()}):
            yield _load(checkout.module, folder, recorded["files"])


@contextmanager
def _importing(files: Mapping[str, Path]) -> Iterator[None]:
    """Have some modules imported from these files, and afterwards put today's back."""
    finder, path = _Finder(files), list(sys.path)
    today = {name: sys.modules.pop(name) for name in finder.files if name in sys.modules}
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in finder.files:
            sys.modules.pop(name, None)
        sys.modules.update(today)
        sys.path[:] = path


def _load(main: str, folder: Path, files: Container[str]) -> Project:
    if main in SETTINGS:
        from lakehouse.projects.folder.loader import Folder

        return Folder(folder).project()
    if main in files:
        from lakehouse.projects.dbt.declarations import declare_recorded

        return declare_recorded(folder)
    return _project_in(main)


def _project_in(module: str) -> Project:
    try:
        values = vars(importlib.import_module(_importable(module)))
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"The recorded code fails to load: {type(error).__name__}: {one_line(error)}. The lake "
            "keeps its .py and .sql files. Provide whatever else it needs, and try again."
        ) from error
    projects = [value for value in values.values() if isinstance(value, Project)]
    project = values.get("project", projects[0] if projects else None)
    if not isinstance(project, Project):
        raise UsageError(
            f"The project was not made at the top level of {module}, so it cannot be loaded."
        )
    return project


def _importable(module: str) -> str:
    """Rename a script, so that importing it does not run its `if __name__ == "__main__"`."""
    return "_lakehouse_script" if module == "__main__" else module


class _Finder:
    def __init__(self, files: Mapping[str, Path]) -> None:
        self.files = {_importable(name): file for name, file in files.items()}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self.files:
            return importlib.util.spec_from_file_location(name, self.files[name])
        is_parent = any(own.startswith(f"{name}.") for own in self.files)
        if is_parent and name.partition(".")[0] != "lakehouse":
            return ModuleSpec(name, None, is_package=True)  # a folder with no __init__.py
        return None
