"""Loading a dbt project: from the cache if that holds, and else by having dbt compile it."""

import logging
import re
import shutil
from datetime import UTC, date, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from msgspec.structs import replace

from lakehouse.errors import DeclarationError
from lakehouse.hashing import hash_of
from lakehouse.projects.dbt.cache import (
    Cached,
    code_hash,
    environment_hash,
    read_cached,
    write_cached,
)
from lakehouse.projects.dbt.compilation import Manifest, compile_project
from lakehouse.projects.dbt.declarations import declare
from lakehouse.projects.dbt.landing import landed
from lakehouse.projects.dbt.translation import Translation
from lakehouse.projects.extracts import file_stamps, stamp_of
from lakehouse.projects.folder import settings_file
from lakehouse.projects.folder.loader import Folder
from lakehouse.settings import Settings
from lakehouse.tables.names import layer_of
from lakehouse.tables.project import Project

logger = logging.getLogger(__name__)

_READS_THE_CLOCK = re.compile(r"run_started_at|modules\.datetime")


class Compiler(Protocol):
    """What the loader needs to know of some declarations, and only the engine can tell."""

    def faults(self, project: Project) -> tuple[list[DeclarationError], list[str]]: ...

    def empty_tables(self, project: Project) -> dict[str, str]:
        """Return SQL for each table, with its columns and no rows."""


def load_dbt_project(
    folder: Path, settings: Settings, compiler: Compiler, start: date | None
) -> Project:
    """Return a dbt project's declarations, and warn of all that they leave out.

    `start` is the first day of the lake's calendar, if it has one. If the folder is also a project
    of SQL files, its tables are added, and its silver may stand for dbt's sources.
    """
    from filelock import FileLock

    folder = folder.resolve()
    today = datetime.now(UTC).date()
    store = settings.home.expanduser().absolute() / ".dbt"
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / "lock"):  # so that two processes do not both compile
        code, variables = code_hash(folder, settings)
        cached = read_cached(path := store / "translation.json")
        stamps = dict(cached.stamps) if cached else None
        if not (cached and cached.holds(code, today, settings)):
            cached = _compile(folder, store, settings, compiler, code, variables, today)
            _leave_out_faulty(folder, cached.translation, compiler, today)
            stamps = None
        if cached.stamps != stamps:
            write_cached(path, cached)
    translation = cached.translation
    _warn(folder, translation)
    return declare(translation, min(filter(None, [start, translation.start, today])), _own(folder))


def _own(folder: Path) -> Folder | None:
    """Return the project of SQL files that shares a dbt project's folder, if there is one."""
    return Folder(folder) if settings_file(folder) else None


def _offer(folder: Path, settings: Settings, compiler: Compiler) -> tuple[str, dict[str, str]]:
    """Return the time zone, and what may stand for a source: landed files and silver tables."""
    if (own := _own(folder)) is None:
        return "UTC", landed(settings)
    inner = [each for each in own.declarations() if layer_of(each.name) in ("bronze", "silver")]
    with own.settings() as given:
        project = Project(inner, **given) if inner else None
    empty = compiler.empty_tables(project) if project else {}
    return given.get("timezone", "UTC"), landed(settings) | empty


def _compile(
    folder: Path,
    store: Path,
    settings: Settings,
    compiler: Compiler,
    code: str,
    variables: list[str],
    today: date,
) -> Cached:
    """Run dbt, and translate what it gives. `code` and `variables` come from `code_hash`."""
    from lakehouse.projects.dbt.translate import Translator  # it imports DuckDB and sqlglot

    zone, offered = _offer(folder, settings, compiler)
    logger.info("Compiling %s with dbt", folder)
    with TemporaryDirectory(dir=store) as name:
        scratch = Path(name)
        manifest, compilation = compile_project(folder, scratch, settings, zone, offered)
        seeds = {file.name: _keep_seed(file, store / "seeds") for file in scratch.glob("seed.*")}
    for unused in {*store.glob("seeds/*")} - {*seeds.values()}:
        unused.unlink()
    translation = Translator(folder, manifest, compilation, seeds, today, offered).translate(code)
    stamps = {name: stamp_of(extract) for name, extract in translation.extracts.items()}
    if compilation.asking:
        extracts = translation.extracts.items()
        translation.extracts = {name: replace(each, stamp=stamps[name]) for name, each in extracts}
    own = (n.original_file_path for n in manifest.nodes.values() if n.resource_type == "seed")
    watched = [*(str(folder / path) for path in own), *map(str, seeds.values())]
    variables = sorted({*variables, *compilation.variables})
    # What failed may work once a file or a table that it lacks is there.
    if compilation.warehouse and translation.left_out:
        watched.append(compilation.warehouse)
    is_dated = compilation.asking or _reads_the_clock(manifest) or translation.left_out
    return Cached(
        translation=translation,
        code=code,
        seeds=file_stamps(watched),
        variables=variables,
        environment=environment_hash(variables),
        stamps=stamps,
        day=today if is_dated else None,
        landing=landed(settings) if compilation.provided or translation.left_out else None,
    )


def _keep_seed(file: Path, folder: Path) -> Path:
    """Keep a seed's rows under a name for their content, so that an unchanged one is left alone."""
    folder.mkdir(exist_ok=True)
    kept = folder / f"{hash_of(file.read_bytes().hex())}.parquet"
    return kept if kept.exists() else Path(shutil.move(file, kept))


def _reads_the_clock(manifest: Manifest) -> bool:
    """Return whether some node's Jinja, or a macro that it calls, may put a date into its SQL."""
    nodes, seen = list(manifest.nodes.values()), set[str]()
    for node in nodes:
        called = {*node.depends_on.macros} - seen
        seen |= called
        nodes += filter(None, map(manifest.macros.get, called))
    return any(_READS_THE_CLOCK.search(node.raw_code + node.macro_sql) for node in nodes)


def _leave_out_faulty(
    folder: Path, translation: Translation, compiler: Compiler, today: date
) -> None:
    """Leave out what the engine refuses, so that the rest can be built."""
    while translation.models:
        faults, _ = compiler.faults(declare(translation, today, _own(folder)))
        if not faults:
            return
        if stray := [fault for fault in faults if fault.subject not in translation.models]:
            raise stray[0]
        for fault in faults:
            translation.leave_out(fault.subject, fault.problem)


def _warn(folder: Path, translation: Translation) -> None:
    lines = [f"{name} is not built: {why}" for name, why in translation.left_out.items()]
    if not translation.models:
        raise DeclarationError(str(folder), " ".join(["it has nothing that can be built.", *lines]))
    for line in (*lines, *translation.notes):
        logger.warning("%s", line)
