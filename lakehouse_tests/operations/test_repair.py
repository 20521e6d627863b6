import itertools
from datetime import date

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.operations.check import check
from lakehouse.operations.drill import drill
from lakehouse.operations.maintain import maintain
from lakehouse.operations.repair import repair
from lakehouse.operations.rollback import rollback
from lakehouse.storage.metadata.inventory import find_damage, inventory
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, as_text, sale, schema


def deep_check(lake):
    return check(lake.workspace, lake.scope(), deep=True)


def paths(lake, table, role):
    found = inventory(lake.workspace.log.latest(), table)
    return [lake.home / "lake" / item.path for item in found if item.role == role]


@pytest.mark.parametrize("problem", ["missing", "altered"])
@pytest.mark.parametrize(
    "damaged",
    [
        [(GOLD, "rows")],
        [(SILVER, "ledger")],
        [(BRONZE, "raw")],
        [(BRONZE, "rows"), (SILVER, "ledger"), (SILVER, "rows"), (GOLD, "rows")],
    ],
)
def test_a_damaged_file_is_found_by_its_hash_and_rebuilt(shop, damaged, problem):
    shop.deliver(1, *(sale(n, 1) for n in range(30)), sale(99, 1, "-1"))
    shop.trade(2)
    shop.build()
    digests = shop.digests()
    assert deep_check(shop).passed()
    spoiled = {path for table, role in damaged for path in paths(shop, table, role)}
    assert len(spoiled) >= len(damaged)
    for path in spoiled:
        path.unlink() if problem == "missing" else path.write_bytes(
            path.read_bytes()[:-9] + b"123456789"
        )

    report = deep_check(shop)
    assert all(f"{path.name} is {problem}" in str(report.problems) for path in spoiled)
    _, found, left = repair(shop.workspace)

    assert {shop.home / "lake" / damage.item.path for damage in found} == spoiled
    assert left == []
    assert deep_check(shop).passed()
    assert shop.digests() == digests
    assert shop.revenue() == {1: 30, 2: 3}
    assert len(shop.quarantine()) == 1
    assert pl.read_delta(str(shop.home / "lake/gold/daily_revenue"))["revenue"].sum() == 33


def test_bytes_that_are_nowhere_any_more_are_reported(shop):
    shop.deliver(1, sale(1, 1))
    shop.cli("build")
    (shop.home / "landing/sales/2011-03-01.csv").unlink()
    paths(shop, BRONZE, "raw")[0].unlink()

    checked = shop.cli("check", "--deep")
    assert checked.status == 1
    assert "is missing" in checked.out
    ran = shop.cli("repair")
    assert ran.status == 1
    assert "cannot be rebuilt" in ran.out


@pytest.mark.parametrize(("arguments", "days"), [([], 1), (["--day", "2011-03-01", "--month"], 3)])
def test_a_drill_recovers_a_copy_and_records_its_time(shop, arguments, days):
    shop.trade(1, 2, 3)
    shop.cli("build")
    for path in (shop.home / "landing" / "sales").iterdir():
        path.unlink()

    ran = shop.cli("drill", "--json", *arguments)

    assert ran.status == 0
    assert ran.json["corrupted"] == days
    assert ran.json["detected"] == days
    assert {BRONZE, SILVER, GOLD} <= ran.json["replayed"].keys()
    assert shop.rows(
        "SELECT observed, passed FROM meta.checks WHERE check_name LIKE 'drill%' AND partition > ''"
    ) == [(ran.json["seconds"], True)]
    assert shop.workspace.log.latest_number() == 1
    checked = shop.cli("check", "--deep")
    assert checked.status == 0
    assert "keeps its contracts" in checked.out


def test_a_drill_fails_if_the_replay_differs(shop):
    counter = itertools.count()
    columns = schema(day=date, n=int)
    shop.declare(
        lh.Table(
            "gold.t",
            schema=columns,
            inputs=[sales_lines],
            polars=lambda rows: rows.select("day", n=next(counter)),
        )
    )
    shop.trade(1)
    shop.build()

    done = drill(shop.workspace, None, None, "day")

    assert not done.is_sound
    assert done.differences[0].startswith("gold.t 2011-03-01")


def test_damage_is_never_built_on_compacted_away_or_rolled_back_to(shop):
    for day in (1, 2):
        shop.deliver(day, sale(day, 1), sale(f"{day}0", 1))
        shop.build()
    (old,) = as_text(shop.workspace.log.release(1).table(GOLD)).published["2011-03-01"].files
    (shop.home / "lake" / old.path).unlink()
    raw, ledger = paths(shop, BRONZE, "raw")[0], paths(shop, SILVER, "ledger")[0]
    raw.write_bytes(raw.read_bytes().replace(b"1.00", b"7.00"))
    pl.read_parquet(ledger.read_bytes()).head(1).write_parquet(ledger)

    for attempt in (
        lambda: rollback(shop.workspace, 1, "a test"),
        lambda: maintain(shop.workspace, dry_run=False),
        lambda: shop.build(force=True),
    ):
        with pytest.raises(lh.LakehouseError, match="damaged"):
            attempt()
    assert repair(shop.workspace)[2] == []
    assert shop.revenue() == {1: 4}


def test_a_delivery_that_is_wholly_lost_holds_its_own_day_and_the_rest_is_repaired(shop):
    shop.trade(1, 2)
    shop.build()
    (shop.home / "landing/sales/2011-03-01.csv").unlink()
    (shop.home / "lakehouse.duckdb").unlink()
    for path in (
        paths(shop, BRONZE, "raw")[0],
        paths(shop, BRONZE, "rows")[0],
        *set(paths(shop, SILVER, "ledger")),
    ):
        path.unlink()

    result, _, left = repair(shop.workspace)

    assert left == []
    assert as_text(result.held[SILVER]) == ("2011-03-01",)
    assert shop.revenue() == {1: 3, 2: 3}
    assert "2011-03-01.csv is lost" in result.notes[0]


def test_repair_points_earlier_releases_pins_and_candidates_at_the_rebuilt_rows(shop, caplog):
    shop.trade(1, 2)
    shop.build()
    lh.open_release(lake=shop.home / "lake").pin("close")
    shop.trade(3)
    shop.build()
    shop.trade(4)
    shop.build(candidate="next")
    for table in (BRONZE, GOLD):
        (shop.home / "lake" / shop.files(table)["2011-03-01"][0].path).unlink()

    repaired = shop.cli("repair")
    maintain(shop.workspace, dry_run=False)

    assert repaired.status == 0
    assert "Pointed environment next at undamaged copies" in repaired.out
    assert shop.revenue(1) == {1: 3, 2: 3}
    for name, days in (("close", 2), (2, 3), ("next", 4)):
        sql = f"SELECT sum(revenue)::INT AS a, (SELECT count(*) FROM {BRONZE}) AS b FROM {GOLD}"
        ran = shop.cli("query", sql, "--release", name, "--json")
        assert ran.json == [{"a": 3 * days, "b": 3 * days}]
        assert find_damage(shop.workspace.log.named(str(name)), [BRONZE, GOLD]) == []
    assert shop.rows("SELECT release FROM meta.releases WHERE len(rewrites) = 1") == [(1,), (2,)]
    assert "rewritten by repair" in " ".join(shop.cli("releases").out.split())
    assert "Rewritten by repair" in shop.cli("releases", "close").out
    assert lh.open_release("close", lake=shop.home / "lake").polars(GOLD).height == 2
    assert "Release 1 was rewritten by repair" in caplog.text
    assert shop.cli("repair").out == "No file is damaged.\n"


def test_rows_that_only_an_earlier_release_has_need_a_backup(shop):
    shop.trade(1, 2)
    shop.build()
    pack = shop.home / "lake" / shop.files(GOLD)["2011-03-01"][0].path
    shop.deliver(3, sale(1, 2, "9"))
    shop.build()
    pack.unlink()

    assert "Pointed release 1 at" in shop.cli("repair").out

    assert shop.value(f"SELECT revenue FROM {GOLD} WHERE day = '2011-03-01'", 1) == 3
    ran = shop.cli("query", f"FROM {GOLD}", "--release", 1)
    assert ran.status == 3
    assert "only an earlier release has need a backup" in ran.err
    assert lh.open_release(lake=shop.home / "lake").polars(daily_revenue).height == 2
