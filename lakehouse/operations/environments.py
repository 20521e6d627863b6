"""Listing environments, dropping them, and letting them expire."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from lakehouse.errors import NotFoundError
from lakehouse.settings import Settings
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.metadata.log import ENVIRONMENTS
from lakehouse.storage.metadata.opening import open_log
from lakehouse.storage.records import Environment


@dataclass(frozen=True)
class EnvironmentSummary:
    """One environment, as `lakehouse environments` lists it."""

    name: str
    is_in_lake: bool
    is_staged: bool
    release: int  # production's, that it was built on
    behind: int  # production's releases since
    tables: list[str]  # that differ from that
    built_at: datetime | None
    expires_at: datetime | None


def list_environments(settings: Settings) -> list[EnvironmentSummary]:
    """Return the environments in the lake, and then those that these settings keep outside."""
    return [*_in_lake(settings), *_outside(settings)]


def drop_environment(settings: Settings, name: str) -> None:
    """Drop an environment. One outside the lake goes first, as it hides any of its name there."""
    log = cast(EnvironmentLog, open_log(settings.in_environment(name)))
    if not log.is_outside:
        production = open_log(settings.in_environment(None))
        if name not in production.environments():
            raise NotFoundError("environment", name, [e.name for e in list_environments(settings)])
        with production.lease():
            production.discard(name)
    if (folder := settings.in_environment(name).own_folder).exists():
        shutil.rmtree(folder)


def expired(settings: Settings, now: datetime, *, only_outside: bool = False) -> list[str]:
    """Return the names of the environments whose time is up."""
    found = _outside(settings) if only_outside else list_environments(settings)
    last = {each.name: each.expires_at for each in found}
    return [name for name, expires_at in last.items() if expires_at and expires_at <= now]


def _in_lake(settings: Settings) -> list[EnvironmentSummary]:
    names = open_log(settings.in_environment(None)).environments()
    return [_summary(settings.in_environment(name, in_lake=True)) for name in names]


def _outside(settings: Settings) -> list[EnvironmentSummary]:
    if settings.keeps_environments_in_lake:
        return []
    manifests = sorted(settings.environments_path.glob(f"*/lake/{ENVIRONMENTS}/*.json"))
    return [_summary(settings.in_environment(path.stem)) for path in manifests]


def _summary(settings: Settings) -> EnvironmentSummary:
    log = cast(EnvironmentLog, open_log(settings))
    release = log.environment(log.name)
    record = cast(Environment, release.manifest.environment)
    return EnvironmentSummary(
        log.name,
        not log.is_outside,
        record.is_staged,
        release.number - 1,
        log.behind(release),
        release.changed,
        release.manifest.published_at,
        record.expires_at,
    )
