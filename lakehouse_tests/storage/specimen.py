"""A tiny lake with the main kinds of record. Run this to add the one for a new format."""

import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

import lakehouse as lh
from lakehouse.engine.commit.packs import substitute
from lakehouse.engine.state.transaction import Transaction
from lakehouse.monitoring.monitor import monitor
from lakehouse.operations.attest import attest
from lakehouse.operations.drill import drill
from lakehouse.storage.data.packs import repack
from lakehouse.storage.metadata.checksums import with_checksum
from lakehouse.storage.metadata.log import manifest_name
from lakehouse.storage.metadata.rewrite import rewriting
from lakehouse.storage.records import FORMAT_VERSION, Failure, Pin
from lakehouse_tests.lakes import Lake, schema
from lakehouse_tests.orders import SOURCE, order, orders, send, totals
from lakehouse_tests.storage.faults import without_checksum

LAKES = Path(__file__).with_name("lakes")


def declared(home, subjects=None):
    source = replace(SOURCE, subjects=subjects or {})
    keyed = replace(orders(key="id"), inputs=[source])
    history = lh.Table(
        "silver.amounts",
        schema=schema(id=str, amount=int),
        key="id",
        history=lh.History(changed_at="placed"),
        inputs=[source],
        sql="SELECT id, amount, placed FROM bronze.orders",
    )
    tables = [totals("gold.totals", keyed), history, lh.indicator("taken", keyed, "sum(amount)")]
    lake = Lake.of(home, tables, end="2011-03-04")
    lake.configure(user="finance")
    return lake


def write(home):
    lake = declared(home)
    log = lake.workspace.log
    send(lake, 1, order("a", 1, 5), order("b", 1, 2), order("c", 1, 1), order("d", 1, -1))
    send(lake, "2011-03-01-more", order("g", 2, 0))
    lake.build()
    log.pin("march", Pin(1, note="the first close"))
    send(lake, 2, order("a", 2, 7), order("e", 4, -1))
    lake.build()
    drill(lake.workspace, None, date(2011, 3, 1), "day")
    attest(log, "licence", "gold.totals", None, "legal", date(2030, 1, 1), "", lake.now)
    log.journal.record_failure(Failure(lake.now, ("gold.totals",), "the disk was full"))
    monitor(lake.workspace, [])
    send(lake, 3, order("f", 3, 9))
    lake.build(candidate="next")
    with rewriting(log, lake.workspace.decide("repair", "rows", "damaged files")) as rewriter:
        rewriter.rewrite(manifest_name(1), with_totals_copied)


def with_totals_copied(release):
    edit, files = Transaction(release, release.store), release.table("gold.totals").filled.values()
    group = [file for version in files for file in version.files]
    substitute(edit, "gold.totals", repack(release.store, "gold/totals", [group]))
    return edit.tables


def keep(home, name):
    """Copy a lake among the others, without the paths of the machine that wrote it."""
    left_out = shutil.ignore_patterns("_running", "_tmp")
    lake = shutil.copytree(f"{home}/lake", LAKES / name, ignore=left_out)
    for file in (*lake.rglob("*.json"), *lake.glob("_originals/*")):
        if home in file.read_text():
            record = without_checksum(file).replace(home, "/srv/shop")
            file.write_bytes(with_checksum(msgspec.Raw(record.encode())))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write(Path(folder))
        keep(folder, f"format_{FORMAT_VERSION}")
