"""What the lake records of each erasure. No record has the value that was erased."""

from datetime import datetime

from msgspec import Struct

from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.tables.partitioning import PartitionKey

_FOLDER = "_erasures"


class SearchResult(Struct, frozen=True):
    """What a search of every stored file found. A short number may stand in one by chance."""

    files: int
    mentions: list[str]  # the files that have one of the values
    unreadable: list[str]  # that could be searched only in part


class BeyondReach(Struct, frozen=True):
    """Where the person may still be, for someone to see to."""

    landing: list[str]  # files that hold them, as `source/name`
    consumers: list[str]  # the pins, whose holders may have copies
    notes: list[str]


class Receipt(Struct, frozen=True):
    """One erasure. It is written when that begins, and again when it has finished."""

    id: str
    subject: str
    people: int
    reason: str
    by: str
    started_at: datetime
    finished_at: datetime | None = None
    release: int | None = None  # the first without them
    rows: dict[str, int] = {}  # delivered ones that are gone, by source
    deliveries: dict[str, int] = {}  # that had any
    partitions: dict[str, int] = {}  # whose published rows changed, by table
    redacted_releases: list[int] = []
    removed: dict[str, list[PartitionKey]] = {}  # from some release, as they could not be rebuilt
    removed_files: int = 0
    search: SearchResult | None = None
    beyond_reach: BeyondReach | None = None


def save_receipt(store: ObjectStore, receipt: Receipt) -> None:
    store.write(f"{_FOLDER}/{receipt.id}.json", with_checksum(receipt))
    store.sync()


def receipts(store: ObjectStore) -> list[Receipt]:
    """Return all erasures, the oldest first."""
    names, fix = store.json_names(_FOLDER), "Delete it, and run that erasure again."
    found = (read_record(store, f"{_FOLDER}/{name}.json", Receipt, fix) for name in names)
    return sorted(found, key=lambda receipt: receipt.started_at)
