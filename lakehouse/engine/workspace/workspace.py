"""A project, the lake that it builds, and the settings that join them."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

from lakehouse.engine.compile.project import CompiledProject, compiled
from lakehouse.engine.plan.scope import Scope
from lakehouse.engine.workspace.archive import ProjectFiles
from lakehouse.engine.workspace.loading import project_at
from lakehouse.engine.workspace.renames import pending_renames, with_renames
from lakehouse.errors import UsageError
from lakehouse.projects.locations import configured_location, resolved
from lakehouse.settings import Settings
from lakehouse.sources.connectors import landing_exists
from lakehouse.storage.metadata.log import ReleaseLog, require_published
from lakehouse.storage.metadata.opening import open_log
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Decision, ProjectIdentity
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.project import Project

Clock = Callable[[], datetime]
Fallback = Callable[[Settings, ProjectIdentity | None], str]


def system_clock() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Workspace:
    """What every command works on."""

    declared: Project
    settings: Settings
    location: str | None = None  # where the project was loaded from
    clock: Clock = system_clock

    @classmethod
    def open(cls, settings: Settings, fallback: Fallback) -> "Workspace":
        """Open the project that the settings name, else the working folder's, else the lake's.

        If none of them has one, `fallback` gives its location or raises UsageError.
        """
        location = settings.project or configured_location(Path.cwd())
        if location is None:
            recorded = open_log(settings).last_readable().manifest.identity
            location = (recorded and recorded.location) or fallback(settings, recorded)
        location = resolved(location, Path.cwd())
        return cls(project_at(location, settings), settings, location)

    @cached_property
    def log(self) -> ReleaseLog:
        return open_log(self.settings)

    @cached_property
    def tables(self) -> CompiledProject:
        return compiled(self.declared)

    @cached_property
    def project(self) -> Project:
        """The project, with the inputs and grains that follow from its queries."""
        if self.tables.is_complete:
            return self.declared
        with self.tables.remembering(self.settings.memo_path, writes=False):
            return self.tables.project

    @cached_property
    def files(self) -> ProjectFiles:
        """The project's files, read once, so that a later edit is not taken for what is running."""
        return ProjectFiles.of(self.project)

    def in_environment(self, name: str | None, *, in_lake: bool = False) -> "Workspace":
        """Return this project in an environment, or with None in production."""
        settings = self.settings.in_environment(name, in_lake=in_lake)
        return dataclasses.replace(self, settings=settings)

    def current_release(self) -> Release:
        """Return the latest release, with its tables under the names that the project gives them.

        Raises UsageError if the lake is another project's.
        """
        return self._as_declared(self.log.latest())

    def base_release(self) -> Release:
        """Return the release that a build starts from. In an environment, that is production's."""
        return self._as_declared(self.log.production.latest())

    def _as_declared(self, release: Release) -> Release:
        release = with_renames(release, pending_renames(self.project, release))
        recorded, held = release.manifest.identity, release.manifest.tables
        if recorded and self._is_another_project(recorded, held):
            raise UsageError(
                f"The lake at {self.settings.lake_path} belongs to another project "
                f"({recorded.project or recorded.location or ', '.join(held)}). "
                "Set LAKEHOUSE_PROJECT to that one, or LAKEHOUSE_HOME to another folder."
            )
        return release

    def _is_another_project(self, recorded: ProjectIdentity, published: Collection[str]) -> bool:
        """Compare projects by name. One without a name must have some table that is published."""
        if recorded.project != self.project.name:
            return True
        known = {*self.project.tables, *(t.renamed_from for t in self.project.tables.values())}
        return recorded.project is None and bool(published) and known.isdisjoint(published)

    def published_release(self) -> Release:
        return require_published(self.current_release())

    def identity(self, release: Release) -> ProjectIdentity:
        """Return what the next release records. An override lasts until it is overridden."""
        recorded = release.manifest.identity or ProjectIdentity(None, None, "")
        given, landing = self.settings.end, self.settings.landing_path
        return ProjectIdentity(
            project=self.project.name,
            location=self.location or recorded.location,
            timezone=self.project.zone.key,
            start=self.settings.start or recorded.start,
            end=None if given == "open" else given or recorded.end,
            open_ended=given == "open" or (given is None and recorded.open_ended),
            landing=str(landing) if landing_exists(self.settings) else recorded.landing,
        )

    def calendar(self, release: Release) -> Calendar:
        """Return the calendar as it stands now, with the overrides that the lake records."""
        identity = self.identity(release)
        start = identity.start or self.project.start
        end = None if identity.open_ended else identity.end or self.project.end
        if end and end < start:
            raise UsageError(
                f"The calendar ends on {end}, before it starts on {start}. "
                "Fix LAKEHOUSE_START and LAKEHOUSE_END, or the project's start and end."
            )
        return Calendar(start, end, self.project.zone, self.clock())

    def at(self, calendar: Calendar) -> "Workspace":
        """Return this workspace with its days and its clock fixed at a calendar's."""
        days = self.settings.model_copy(
            update={"start": calendar.start, "end": calendar.end or "open"}
        )
        return Workspace(self.declared, days, self.location, lambda: calendar.now)

    def scope(
        self,
        select: Sequence[str] | None = None,
        first: date | None = None,
        last: date | None = None,
    ) -> Scope:
        """Return the scope that `--select`, `--from` and `--to` describe."""
        tables = self.project.select(select or ())
        if first and last and last < first:
            raise UsageError(f"The range {first} to {last} is reversed. Swap its ends.")
        if not first and not last:
            return Scope(tables)
        calendar = self.calendar(self.base_release())
        for day in filter(None, (first, last)):
            if not calendar.start <= day <= calendar.last_day:
                fix = "Choose a day inside it, or widen it with LAKEHOUSE_START and LAKEHOUSE_END."
                raise UsageError(f"{day} is outside the calendar, {calendar}. {fix}", value=day)
        return Scope(tables, calendar.days(first or calendar.start, last or calendar.last_day))

    def decide(self, action: str, subject: str, reason: str) -> Decision:
        """Return the record of what the current user decided, and why."""
        if not reason.strip():
            raise UsageError("Give a reason with --reason. The release records it.")
        return Decision(action, subject, reason, self.settings.who, self.clock())
