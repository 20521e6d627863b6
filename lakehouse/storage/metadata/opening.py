"""Opening the lake that the settings name. Here alone its store is chosen."""

from pathlib import Path

from lakehouse.installation import require_bucket_extra
from lakehouse.settings import Settings
from lakehouse.storage.io.local import LocalStore
from lakehouse.storage.io.overlay import OverlayStore
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.environment_log import EnvironmentLog
from lakehouse.storage.metadata.log import ReleaseLog


def open_log(settings: Settings) -> ReleaseLog:
    """Open the log of production, or that of the settings' environment."""
    store = _lake_store(settings.lake_path)
    if settings.env is None:
        return ReleaseLog(store)
    if not settings.keeps_environments_in_lake:
        store = OverlayStore(settings.own_folder / "lake", store)
    return EnvironmentLog(store, settings.env)


def _lake_store(lake: Path | str) -> ObjectStore:
    if isinstance(lake, Path):
        return LocalStore(lake)
    require_bucket_extra(lake)
    from lakehouse.storage.io.bucket import BucketStore

    return BucketStore(lake)
