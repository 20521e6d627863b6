"""A project, the lake that it builds, and the settings that join them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from lakehouse.engine.checkout import ProjectFiles
from lakehouse.engine.loader import configured_location, is_path, load_project
from lakehouse.engine.tables import CompiledTables, compiled
from lakehouse.errors import UsageError
from lakehouse.settings import Settings
from lakehouse.sources.landing import is_there
from lakehouse.storage.log import ReleaseLog, open_log, require_published
from lakehouse.storage.records import Identity
from lakehouse.storage.release import Release
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.project import Project

Clock = Callable[[], datetime]


def system_clock() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Workspace:
    project: Project
    settings: Settings
    location: str | None = None  # where the project was loaded from
    clock: Clock = system_clock

    @classmethod
    def open(cls, settings: Settings, fallback: str) -> "Workspace":
        """The project that the settings name, else the working folder's, else the lake's."""
        location = settings.project or configured_location(Path.cwd())
        if location is None:
            recorded = open_log(settings).latest().manifest.identity
            location = (recorded and recorded.location) or fallback
        if is_path(location):
            location = str(Path(location).expanduser().absolute())
        return cls(load_project(location), settings, location)

    @cached_property
    def log(self) -> ReleaseLog:
        return open_log(self.settings)

    @cached_property
    def tables(self) -> CompiledTables:
        return compiled(self.project)

    @cached_property
    def files(self) -> ProjectFiles:
        """Read once. A process that goes on building must not take an edit for what it runs."""
        return ProjectFiles.of(self.project)

    def current_release(self) -> Release:
        release = self.log.latest()
        recorded, held = release.manifest.identity, release.manifest.tables
        if recorded and (
            recorded.project != self.project.name
            or (held and recorded.project is None and not held.keys() & self.project.tables.keys())
        ):
            raise UsageError(
                f"The lake at {release.store.location} belongs to another project "
                f"({recorded.project or recorded.location or ', '.join(held)}). "
                "Set LAKEHOUSE_PROJECT to that one, or LAKEHOUSE_HOME to another folder."
            )
        return release

    def published_release(self) -> Release:
        return require_published(self.current_release())

    def identity(self, release: Release) -> Identity:
        """What the next release records. Overrides last until they are overridden."""
        recorded = release.manifest.identity or Identity(None, None, "")
        given, landing = self.settings.end, self.settings.landing_path
        return Identity(
            project=self.project.name,
            location=self.location or recorded.location,
            timezone=self.project.zone.key,
            start=self.settings.start or recorded.start,
            end=None if given == "open" else given or recorded.end,
            open_ended=given == "open" or (given is None and recorded.open_ended),
            landing=str(landing) if is_there(landing) else recorded.landing,
        )

    def calendar(self, release: Release) -> Calendar:
        identity = self.identity(release)
        start = identity.start or self.project.start
        end = None if identity.open_ended else identity.end or self.project.end
        if end and end < start:
            raise UsageError(
                f"The calendar ends on {end}, before it starts on {start}. "
                "Mend LAKEHOUSE_START and LAKEHOUSE_END, or the project's start and end."
            )
        return Calendar(start, end, self.project.zone, self.clock())
