"""Making one delivery of a log's many small ones, so that their number follows rows, not polls."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
from pyarrow.parquet import read_table

from lakehouse.sources.chunk import LOG_SUFFIX
from lakehouse.sources.connectors.logs.writer import MOST_BYTES, MOST_ROWS, write_raw
from lakehouse.sources.formats.log_file import SCHEMAS, schemas_of
from lakehouse.sources.formats.messages import StoredSchema
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.records import Delivery, Redaction

_FEWEST = 25  # that are worth reading again


def small_run(in_order: Sequence[Delivery], may_go: Callable[[Delivery], bool]) -> list[Delivery]:
    """Return the latest deliveries of one day that fit in one, if there are enough of them."""
    found: list[Delivery] = []
    rows = size = 0
    for delivery in reversed(in_order):
        rows, size = rows + delivery.rows, size + delivery.size
        is_whole = delivery.position and not (
            delivery.withdrawn or delivery.expired or delivery.error
        )
        is_small = rows <= MOST_ROWS and size <= MOST_BYTES // 4  # they are compressed
        # One that is already larger than all after it waits, so no row is read again too often.
        can_wait = delivery.absorbs and delivery.rows > 2 * (rows - delivery.rows)
        if not (is_whole and is_small) or can_wait or delivery.day != in_order[-1].day:
            break
        found.append(delivery)
    return found[::-1] if len(found) >= _FEWEST and all(map(may_go, found)) else []


def absorbed(run: Sequence[Delivery], store: ObjectStore) -> Delivery | None:
    """Return a delivery with all the rows of some, or None if they cannot share one."""
    parts, schemas = [], dict[str, StoredSchema]()
    for delivery in run:
        if not store.is_intact(delivery.raw_path, delivery.stored.sha256):
            return None
        with store.local_copy(delivery.raw_path) as path:
            parts.append(read_table(path))
        own = schemas_of(parts[-1].schema)
        if any(schemas.setdefault(id_, schema) != schema for id_, schema in own.items()):
            return None
    raw_path, sha256, size = write_raw(store, parts, {SCHEMAS: msgspec.json.encode(schemas)})
    first, last = run[0], run[-1]
    assert last.position is not None
    erased = sum((Counter(d.redaction.rows) for d in run if d.redaction), Counter[str]())
    return Delivery(
        name=f"{first.name[:8]}-{last.position.number:08d}{LOG_SUFFIX}",
        revision=1,
        sha256=sha256,
        size=size,
        arrived_at=last.arrived_at,
        seen_at=last.seen_at,
        raw_path=raw_path,
        day=last.day,
        release=last.release,
        position=last.position,
        absorbs=tuple(delivery.key for delivery in run),
        redaction=Redaction(sha256, size, "", dict(erased), raw_path) if erased else None,
    )
