"""Taking values out of what is kept beside the rows: old verdicts, alerts and Delta's old commits.

Nothing says whose row a sample was, so all samples go from the tables that the person reached.
"""

import gzip
import json
import zlib
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from lakehouse.concurrency import in_parallel
from lakehouse.contracts.masking import Scrubber
from lakehouse.errors import DamagedFileError
from lakehouse.storage.data.parquet import table_folder
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.metadata.journal import JOURNAL_FOLDERS
from lakehouse.storage.metadata.release import Release
from lakehouse.storage.records import Manifest
from lakehouse.storage.serving.delta_actions import encode_commit
from lakehouse.tables.names import layer_of

_HEALTH = "_health"


def amend_manifest(scrubber: Scrubber, manifest: Manifest) -> Manifest:
    """Return a manifest whose verdicts quote no row. It is the same object if none did."""
    if not scrubber.may_change(content := bytes(manifest.checks).decode()):
        return manifest
    cleaned = scrubber.json(content)
    return manifest if cleaned is None else replace(manifest, checks=msgspec.Raw(cleaned.encode()))


def scrub_records(store: ObjectStore, scrubber: Scrubber) -> None:
    """Do the same for the journal, and for the monitor's alerts."""
    for name in (each.name for folder in JOURNAL_FOLDERS for each in store.walk(folder)):
        with suppress(DamagedFileError, FileNotFoundError):  # the search will list a damaged one
            record = read_record(store, name, dict[str, Any])
            record.pop("checksum", None)
            if cleaned := scrubber.json(json.dumps(record)):
                store.write(name, with_checksum(msgspec.Raw(cleaned.encode())))
    for name in (each.name for each in store.walk(_HEALTH)):
        with suppress(FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
            if cleaned := scrubber.json(gzip.decompress(store.read(name)).decode()):
                store.write(name, gzip.compress(cleaned.encode(), 1))
    store.sync()


def scrub_delta_logs(release: Release, scrubber: Scrubber) -> None:
    """Do the same for the Delta log of each table that is not spared."""
    tables = [
        n for n in release.manifest.tables.keys() - scrubber.spared if layer_of(n) != "bronze"
    ]
    list(in_parallel(partial(_scrub_delta_log, release), tables))
    release.store.sync()


def _scrub_delta_log(release: Release, table: str) -> None:
    """Take the bounds of the files that a table no longer has out of its Delta log.

    Its commits keep their numbers, so a reader goes on. A checkpoint can be made again from them.
    """
    store, folder = release.store, table_folder(table)
    present = {file.path for file in release.table(table).rows(store).files}
    names = store.names(log := f"{folder}/_delta_log")
    for name in sorted((n for n in names if not n.endswith(".json")), reverse=True):
        store.delete(f"{log}/{name}")
    for name in (f"{log}/{name}" for name in names if name.endswith(".json")):
        actions = [json.loads(line) for line in store.read(name).splitlines() if line]
        files = (own for action in actions if (own := action.get("add") or action.get("remove")))
        gone = [own for own in files if f"{folder}/{unquote(own['path'])}" not in present]
        if [own.pop("stats") for own in gone if own.get("stats")]:
            store.write(name, encode_commit(actions))
