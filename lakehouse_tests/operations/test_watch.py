from datetime import timedelta

from lakehouse.operations import watch as module
from lakehouse.operations.watch import watch
from lakehouse.sources.connectors.files import FileConnector


def started(shop):
    shop.trade(1)
    builds = watch(shop.workspace, tuple(shop.workspace.tables), timedelta())
    assert next(builds).release == 1
    assert next(builds) is None
    return builds


def test_it_builds_a_delivery_that_a_backfill_ingested_but_did_not_build(shop):
    builds = started(shop)
    shop.trade(9)
    shop.build(days=(2, 3))
    next(builds)
    assert shop.revenue() == {1: 3, 9: 3}


def test_it_survives_an_io_error_and_compacts_as_it_goes(shop, monkeypatch):
    monkeypatch.setattr(module, "_AGAIN_AFTER", 0)
    monkeypatch.setattr(module, "_TIDY_EVERY", 3)
    builds = started(shop)
    with monkeypatch.context() as broken:
        broken.setattr(FileConnector, "list_files", lambda *_: open("/no/such/mount"))  # noqa: SIM115
        assert "/no/such/mount" in next(builds).outages[0]

    shop.trade(2, 3)
    next(builds)

    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    assert len({entry.files for entry in shop.state("silver.sales_lines").entries.values()}) == 1
