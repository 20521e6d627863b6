"""Showing a release's tables under the names that the project now gives them."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Rename, TableHeader
from lakehouse.tables.project import Project


def pending_renames(project: Project, release: Release) -> dict[str, str]:
    """Return the new name of each table that the next release will rename."""
    return {old: new for old, new in _asked(project, release) if not _obstacle(release, old, new)}


def refused_renames(project: Project, release: Release) -> dict[str, str]:
    """Return why each declared rename cannot be done, by the table's new name."""
    asked = _asked(project, release)
    return {new: why for old, new in asked if (why := _obstacle(release, old, new))}


def with_renames(release: Release, new_names: Mapping[str, str]) -> Release:
    """Return a release as the next one will take it over, with some tables under new names."""
    if not new_names:
        return release
    manifest, number = release.manifest, release.number + 1
    tables = {name: _reading(header, new_names) for name, header in manifest.tables.items()}
    moved = {old: tables.pop(old) for old in new_names}
    for old, header in moved.items():
        tables[new_names[old]] = replace(header, renames=(*header.renames, Rename(old, number)))
    dropped = {**manifest.dropped, **dict.fromkeys(new_names, number)}
    return Release(release.store, replace(manifest, tables=tables, dropped=dropped), release.pages)


def _asked(project: Project, release: Release) -> Iterator[tuple[str, str]]:
    headers = release.manifest.tables
    for new, table in project.tables.items():
        former = headers[new].former_names if new in headers else ()
        if table.renamed_from and table.renamed_from in headers.keys() - former:
            yield table.renamed_from, new


def _obstacle(release: Release, old: str, new: str) -> str:
    if new in release.manifest.tables:
        return (
            f"it cannot take over {old}, since both are published. Run `lakehouse drop` on the "
            "one whose data you do not want."
        )
    if any(delivery.expired for delivery in release.table(old).deliveries.values()):
        return (
            f"some deliveries of {old} have expired, so the tables that read it could not be "
            "rebuilt with their new queries. Keep its name."
        )
    return ""


def _reading(header: TableHeader, new_names: Mapping[str, str]) -> TableHeader:
    """Return a header that names the table that it reads by its new name."""
    source, limits = header.source, header.thresholds
    return replace(
        header,
        source=source and new_names.get(source, source),
        other_sources=tuple(new_names.get(name, name) for name in header.other_sources),
        thresholds=limits and replace(limits, table=new_names.get(limits.table, limits.table)),
    )
