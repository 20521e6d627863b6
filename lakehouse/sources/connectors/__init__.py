"""Where deliveries come from: one `Connector` interface, for a folder, bucket, database or log.

A connector fetches bytes, and never looks inside a file. Only this package knows the kinds.
"""

from pathlib import Path

from lakehouse.installation import needs_extra, require_bucket_extra
from lakehouse.settings import Settings
from lakehouse.sources.connectors.base import Connector
from lakehouse.sources.connectors.folder import FolderConnector
from lakehouse.tables.source import Source


def connector_for(source: Source, settings: Settings) -> Connector:
    """Choose a source's connector. Drivers are imported only when they are needed."""
    if source.database:
        from lakehouse.sources.connectors.database import DatabaseConnector

        return DatabaseConnector(source, source.database)
    if source.kafka:
        with needs_extra("kafka", source.name):
            from lakehouse.sources.connectors.logs.kafka import KafkaConnector

        return KafkaConnector(source, source.kafka)
    if source.changes:
        from lakehouse.sources.connectors.logs.changes import ChangesConnector

        return ChangesConnector(source, source.changes, str(settings.lake_path))
    if source.dlt:
        with needs_extra("dlt", source.name):
            from lakehouse.sources.connectors.logs.dlt_source import DltConnector

        return DltConnector(source, source.dlt)
    if source.extract:
        from lakehouse.sources.connectors.extract import ExtractConnector

        return ExtractConnector(source, source.extract, settings.memory)
    if isinstance(landing := settings.landing_path, Path):
        return FolderConnector(source, landing)
    require_bucket_extra(landing)
    from lakehouse.sources.connectors.bucket import BucketConnector

    return BucketConnector(source, landing)


def landing_exists(settings: Settings) -> bool:
    """Return whether the landing folder is there. A bucket has no folders, so it always is."""
    return not isinstance(landing := settings.landing_path, Path) or landing.is_dir()


def landing_has_folder(settings: Settings, name: str) -> bool:
    """Return whether the landing folder has a folder of that name. In a bucket it needs a file."""
    if isinstance(landing := settings.landing_path, Path):
        return (landing / name).is_dir()
    require_bucket_extra(landing)
    from lakehouse.sources.connectors.bucket import has_folder

    return has_folder(landing, name)
