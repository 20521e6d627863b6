"""Parsing a batch of deliveries into bronze's files. It needs Arrow, which is slow to import."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from lakehouse.concurrency import batches
from lakehouse.engine.compile.tables import BRONZE_COLUMNS
from lakehouse.engine.ingest.packing import ChunkPacker
from lakehouse.engine.runtime.context import Context
from lakehouse.errors import StorageError, one_line
from lakehouse.sources.chunk import LOG_COLUMNS
from lakehouse.sources.formats.blocks import BlockParser
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.reader import folder_values, read_delivery
from lakehouse.sources.formats.redacted import read_redacted
from lakehouse.sources.formats.rows import Reading
from lakehouse.sources.formats.text import storable
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.records import Delivery, Usage

_BYTES_AT_ONCE = 4 << 20
_OWN = {*BRONZE_COLUMNS, *LOG_COLUMNS}


class _Opened(NamedTuple):
    """A delivery whose header has been read."""

    delivery: Delivery
    reading: Reading
    chunks: Iterator[pa.Table]


def parse_batch(context: Context, name: str, deliveries: list[Delivery]) -> list[dict[str, Any]]:
    """Write some deliveries' rows to bronze, and return the new fields of each one's record."""
    names = Names(context.tables.source(name).declared, context.state(name).header.columns)
    packer, parser = ChunkPacker(context.store, table_folder(name)), BlockParser()
    context.store.traffic.count(Usage(bytes_read=sum(delivery.size for delivery in deliveries)))
    with ExitStack() as copies:

        def opened(delivery: Delivery) -> _Opened:
            path = copies.enter_context(context.store.local_copy(delivery.raw_path))
            reading = Reading(names, parser=parser)
            if delivery.redaction and not delivery.position:
                return _Opened(delivery, reading, read_redacted(path, reading, delivery))
            return _Opened(delivery, reading, read_delivery(path, delivery.name, reading))

        groups = batches(map(opened, deliveries), lambda each: each.reading.held, _BYTES_AT_ONCE)
        found = [_pack(*each, packer) for group in groups for each in group]
    packer.flush()
    for fields, _ in found:
        fields["error"] = context.tables[name].masked_text(fields["error"])
    return [{**fields, "files": tuple(packer.files[n] for n in own)} for fields, own in found]


def _pack(
    delivery: Delivery, reading: Reading, chunks: Iterator[pa.Table], packer: ChunkPacker
) -> tuple[dict[str, Any], list[int]]:
    """Pack one delivery's rows. Returns the fields of its record, and its places in the packer."""
    places, count, columns = [], 0, dict[str, None]()
    try:
        for rows in chunks:
            columns |= dict.fromkeys(n for n in rows.column_names if n not in _OWN)
            places.append(packer.add(rows, delivery))
            count += rows.num_rows
    except (OSError, MemoryError, StorageError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # no file may stop the others
        is_foreseen = isinstance(error, UnreadableError)
        reason = str(error) if is_foreseen else f"{type(error).__name__}: {one_line(error)}"
        nothing = {"rows": 0, "columns": (), "notes": (), "skipped": {}}
        return {**nothing, "dialect": reading.dialect, "error": storable(reason)}, []
    return {
        "rows": count,
        "columns": tuple(columns),
        "notes": tuple(dict.fromkeys(reading.notes)),
        "dialect": reading.dialect,
        "skipped": dict(reading.skipped),
        "folder_values": tuple(sorted(folder_values(delivery.name, reading.names).items())),
        "error": "",
    }, places
