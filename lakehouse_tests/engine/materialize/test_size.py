"""What keeps work in proportion on a large lake, tried with small limits."""

import subprocess
import sys
from dataclasses import replace

import pytest

from lakehouse.engine.merge import index
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.maintain import maintain
from lakehouse.operations.repair import repair
from lakehouse.operations.verify import verify
from lakehouse.storage.data import parquet
from lakehouse_tests.lakes import GOLD, SILVER, Shop, march, sale


def test_a_day_that_outgrows_memory_spills_and_is_the_same(shop, tmp_path):
    roomy = Shop(tmp_path / "roomy")
    shop.configure(memory=600_000)
    for lake in (shop, roomy):
        lake.deliver(
            1, *(sale(n // 3, 1, customer=n % 2 or "") for n in range(900)), sale("x", 1, "-1")
        )
        lake.deliver(2, sale(7, 2))
        assert lake.build().passed

    spilled, whole = (lake.state(SILVER).published["2011-03-01"] for lake in (shop, roomy))
    assert len(spilled.files) > 1
    assert len(whole.files) == 1
    assert spilled.nulls == whole.nulls
    assert spilled.newest_event == whole.newest_event
    assert shop.digests() == roomy.digests()
    assert shop.check().passed()


def test_a_key_that_repeats_across_the_pieces_of_a_day_holds_it(shop):
    shop.configure(memory=600_000)
    shop.declare(replace(sales_lines, key=["invoice_no", "stock_code"]))
    shop.deliver(1, *(sale(n, 1) for n in range(900)), sale(0, 1))
    assert "is not unique (2)" in shop.build().held_because[SILVER]["2011-03-01"]


@pytest.fixture
def indexed(shop, monkeypatch):
    monkeypatch.setattr(index, "_FEWEST_ROWS", 50)
    shop.configure(memory=400_000)
    for day in range(1, 9):
        shop.deliver(day, *(sale(f"{day}-{n}", day) for n in range(60)))
    shop.build()
    return shop


def test_a_late_file_opens_only_the_ledgers_that_share_its_keys(indexed, monkeypatch):
    opened, to_read = set(), parquet.scans_of
    monkeypatch.setattr(
        parquet,
        "scans_of",
        lambda store, files: to_read(store, opened.update(files := list(files)) or files),
    )
    entries = indexed.state(SILVER).entries
    indexed.deliver(9, sale("2-5", 3, "9"))

    assert indexed.build().built[SILVER] == march(2, 3)
    assert indexed.revenue()[2] == 59
    assert indexed.revenue()[3] == 69
    assert [key[8:10] for key, entry in entries.items() if opened & {*entry.files}] == ["02", "03"]


def test_an_index_is_compacted_and_repaired_with_its_ledger(indexed):
    indexed.configure(memory=2**30)
    maintain(indexed.workspace, dry_run=False)
    (file,) = {file for entry in indexed.state(SILVER).entries.values() for file in entry.index}
    (indexed.home / "lake" / file.path).unlink()

    assert repair(indexed.workspace)[2] == []
    indexed.deliver(9, sale("2-5", 3))
    indexed.build()
    assert indexed.value(f"SELECT sum(lines) FROM {GOLD}") == 480
    assert verify(indexed.workspace, indexed.scope(), 2, seed=0).passed


def test_a_query_on_one_day_opens_no_other(shop, file_each):
    shop.trade(1, 2, 3)
    shop.build()
    for day in march(1, 3):
        (shop.home / "lake" / shop.files(SILVER)[day][0].path).write_bytes(b"not Parquet")
    assert shop.value(f"SELECT sum(amount) FROM {SILVER} WHERE day = '2011-03-02'") == 3


def test_the_run_recorder_imports_none_of_the_engine():
    script = "import sys, lakehouse.orchestration.recording; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"polars", "duckdb", "pyarrow", "sqlglot"} & set(loaded) == set()
