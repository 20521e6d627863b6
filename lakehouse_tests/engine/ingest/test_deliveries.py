"""Drift, unreadable files and large files, through a whole build."""

import csv
import json
import resource
from dataclasses import replace
from datetime import date

import openpyxl
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.examples.retail.bronze import sales
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.sources.connectors import folder
from lakehouse.sources.formats import unpacking
from lakehouse_tests.lakes import BRONZE, GOLD, HEADER, SILVER, Shop, march, sale, schema
from lakehouse_tests.orders import SOURCE, orders, standing
from lakehouse_tests.sources.reading import gzipped, parquet

REVENUE = ["--select", f"+{GOLD}"]


def test_a_new_column_is_kept_and_reported_once(shop):
    shop.trade(1)
    shop.build()
    odd = 'Gift "note"; DROP TABLE x --'
    shop.land(
        "sales/it's [2011-03-02].csv",
        f'{HEADER},"{odd.replace(chr(34), chr(34) * 2)}",_line',
        f"{sale(1, 2)},hi,7",
    )
    shop.land("sales/2011-03-03.csv", f"{HEADER},Till", f"{sale(2, 3)},a")
    shop.land("sales/2011-03-04.csv", f"{HEADER},TILL", f"{sale(3, 4)},b")

    result = shop.build()

    assert result.passed
    assert (
        f"has a new column, which bronze keeps and no table reads: {odd}, column_line"
        in result.notes[0]
    )
    assert len(result.notes) == 2
    assert shop.build().notes == ()
    assert shop.rows(
        f"SELECT max(COLUMNS('Gift')), list(till ORDER BY till)[:2] FROM {BRONZE}"
    ) == [("hi", ["a", "b"])]
    assert pl.read_delta(str(shop.home / "lake" / "bronze" / "sales"))[odd].max() == "hi"
    assert "keeps undeclared columns" in shop.cli("status").out


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER.replace("UnitPrice", "Cost"), sale(9, 1)], "late.csv: it has no column UnitPrice"),
        (
            [HEADER, *(sale(n, 1, customer=f"C-{n}") for n in (7, 8, 9))],
            "no value of CustomerID converts",
        ),
    ],
)
def test_a_missing_column_or_a_changed_type_holds_that_deliverys_days(shop, lines, message):
    shop.deliver(1, *(sale(n, 1) for n in range(100, 200)))
    shop.trade(2)
    shop.land("sales/2011-03-05-late.csv", *lines)

    result = shop.build()

    assert result.held == {SILVER: march(1), GOLD: march(1)}
    assert message in result.problems[0]


def test_a_widened_type_and_a_missing_optional_column_pass(shop):
    names = [name for name in sales.columns if name != "Description"]
    for day, kind in ((1, pl.Int16), (2, pl.Int64), (3, pl.Float64)):
        row = [day, "A", 2, f"2011-03-0{day}", 1.5, 7, "France"]
        frame = pl.DataFrame([row], schema=names, orient="row").cast({"Quantity": kind})
        shop.land(f"sales/day=2011-03-0{day}/part.parquet", parquet(frame))

    result = shop.build()

    assert result.passed
    assert shop.revenue() == {1: 3, 2: 3, 3: 3}
    assert "has no column Description, so that is empty" in result.notes[0]


def test_a_corrected_setting_replays_from_bronze_with_no_landing_file(shop):
    path = shop.deliver(3, sale(1, "02/03/2011 10:00", customer="NA"))
    assert "Set dates='day-first' or 'month-first' on bronze.sales" in shop.build().problems[0]
    path.unlink()

    source = replace(sales, dates="day-first", nulls=["NA"])
    shop.declare(replace(daily_revenue, inputs=[replace(sales_lines, inputs=[source])]))

    assert shop.build().passed
    assert shop.revenue() == {2: 1}
    assert shop.quarantine() == []


def test_a_changed_setting_makes_stale_the_rows_that_stay_accepted(lake_for):
    lake = lake_for(orders())
    lake.land("orders/a.csv", ",".join(SOURCE.columns), "NA,2011-03-01,1,,")
    lake.build()
    lake.declare(replace(orders(), inputs=[replace(SOURCE, nulls="NA")]))
    lake.build()
    assert standing(lake) == [(None, 1, 1)]


@pytest.mark.parametrize("fix", ["replace", "withdraw"])
def test_an_unreadable_delivery_fails_each_build_and_stops_no_other(shop, fix):
    whole = gzipped(f"{HEADER}\n{sale(1, 2)}\n")
    shop.land("sales/2011-03-02.csv.gz", whole[:-5])
    shop.trade(1, 2)

    for _ in range(2):
        ran = shop.cli("build", *REVENUE)
        assert ran.status == 1
        assert "2011-03-02.csv.gz cannot be read: it is truncated" in ran.out
    assert shop.revenue() == {1: 3, 2: 3}
    assert "2011-03-02.csv.gz cannot be read" in shop.cli("status").out
    assert shop.state(GOLD).partitions["2011-03-02"].gaps

    if fix == "replace":
        shop.land("sales/2011-03-02.csv.gz", whole)
    else:
        ran = shop.cli("withdraw", "2011-03-02.csv.gz", "--reason", "sent twice")
        assert ran.status == 0
        assert "release 2" in ran.out
    ran = shop.cli("build", *REVENUE)
    assert ran.status == 0
    assert "cannot be read" not in ran.out
    assert shop.revenue() == {1: 3, 2: 4 if fix == "replace" else 3}
    assert not shop.state(GOLD).partitions["2011-03-02"].gaps


def test_unreadable_bytes_under_an_old_name_replace_nothing(shop):
    shop.trade(1)
    shop.build()
    shop.land("sales/2011-03-01.csv", "Service unavailable")
    result = shop.build()
    assert not result.passed
    assert "2011-03-01.csv" in result.problems[0]
    assert shop.revenue() == {1: 3}


def test_a_file_that_grows_while_it_is_read_waits_for_the_next_build(shop, monkeypatch):
    path, copy_to = shop.deliver(1, sale(1, 1)), folder._LocalFile.copy_to

    def grow_then_copy(file, target):
        path.write_text(f"{path.read_text()}{sale(2, 1)}\n")
        return copy_to(file, target)

    with monkeypatch.context() as patch:
        patch.setattr(folder._LocalFile, "copy_to", grow_then_copy)
        assert "still being written" in shop.build().notes[0]
    assert shop.revenue() == {}
    shop.build()
    assert shop.revenue() == {1: 2}


@pytest.mark.parametrize("language", ["sql", "polars"])
@pytest.mark.parametrize("invoice", [lambda n: n % 7, lambda n: n // 7], ids=["scattered", "runs"])
def test_a_delivery_larger_than_a_batch_gives_the_same_tables(
    shop, tmp_path, monkeypatch, language, invoice
):
    def in_polars(rows):
        return rows.select(
            "_delivery",
            "_line",
            day=pl.col("InvoiceDate").dt.date(),
            n=pl.col("_line").rank("ordinal").over("_delivery", "InvoiceNo"),
        )

    monkeypatch.setattr(unpacking, "BLOCK", 512)
    frugal = Shop(tmp_path / "frugal")
    frugal.configure(memory="60KB")
    lines = [
        sale(invoice(n), f"0{1 + n % 9}/03/2011 10:00", "1.5" if n % 150 else "x")
        for n in range(1, 200)
    ]
    for lake in (shop, frugal):
        if language == "polars":
            lake.declare(
                lh.Table(SILVER, schema=schema(day=date, n=int), inputs=[sales], polars=in_polars)
            )
        # Only the last line shows the date order.
        lake.deliver(10, *lines, sale(1, "13/03/2011 10:00"))
        assert lake.build().passed

    assert len(frugal.state(SILVER).entries["2011-03-10.csv"].files) > 1
    assert frugal.digests() == shop.digests()
    assert frugal.quarantine() == shop.quarantine()
    assert shop.value(f"SELECT count(*) FROM {SILVER}") == 198


def test_more_files_than_may_be_open_at_once(shop):
    for n in range(300):
        shop.deliver(f"2011-03-01-{n}.csv", sale(n, 1))
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, (128, 128))"
    script = f"{limit}; import lakehouse.__main__"

    ran = shop.run("python", "-c", script, "build", *REVENUE)

    assert ran.status == 0, ran.err
    assert "Published release 1" in ran.out
    assert shop.revenue() == {1: 300}


def test_quarantine_groups_rejects_and_exports_them_as_text(shop, tmp_path):
    shop.deliver(1, sale(1, 1, "-1"), sale(2, 1, "-2"), sale(3, 1, "=1+1", country="@SUM(A1)"))
    shop.build()

    reasons = shop.cli("quarantine", "--json").json["reasons"]
    assert [(r["reason"], r["rows"], r["line"]) for r in reasons] == [
        ("unit_price: fails greater_than_or_equal_to(0)", 2, 2),
        ("UnitPrice: is not a number", 1, 4),
    ]
    assert "Exported 3 rows" in shop.cli("quarantine", "--export", "rejects.csv").out
    with (tmp_path / "rejects.csv").open(encoding="utf-8-sig") as file:
        assert [row["UnitPrice"] for row in csv.DictReader(file)] == ["-1", "-2", "'=1+1"]
    shop.cli("quarantine", "--reason", "not a number", "--export", "rejects.xlsx")
    _, row = openpyxl.load_workbook(tmp_path / "rejects.xlsx").active.rows
    assert {(cell.value, cell.data_type) for cell in row} >= {("=1+1", "s"), ("@SUM(A1)", "s")}
    assert shop.cli("quarantine", "--from", "2011-03-02", "--json").json["rows"] == 0


AWKWARD = {
    "sales 2011-03-01.csv": f"Report\n{HEADER}\n{sale('C1', 1, '2.5', customer='17850.0')}\n"
    f"{sale(2, 2, customer='NA')}\n",
    "order.csv": 'select;2nd "col";Größe;when;zip\n1;a;2,5;01/02/2011;01234\n'
    "2;b;1.234,5;03/02/2011;99999\n",
    "2011-03-01.jsonl": "".join(
        json.dumps({"_id": n, "at": {"t": f"2011-03-0{n}"}, "ok": True, "tags": [n]}) + "\n"
        for n in (1, 2)
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_declaration_from_profile_builds_unedited(lake_for, tmp_path, name):
    lake = lake_for(SOURCE)
    (tmp_path / name).write_text(AWKWARD[name])
    declaration = lake.cli("profile", name, "--draft").out
    (tmp_path / "profiled.py").write_text(declaration)
    folder = declaration.partition("landing/")[2].partition("/")[0]
    lake.land(f"{folder}/{name}", AWKWARD[name].encode())

    ran = lake.cli(
        "build", "--json", LAKEHOUSE_PROJECT="profiled.py", LAKEHOUSE_START="", LAKEHOUSE_END=""
    )

    assert ran.status == 0
    assert ran.json["rows"][f"silver.{folder}"] == 2


def test_profile_describes_a_file_and_a_table(shop):
    path = shop.deliver(
        1, sale("007", 1, "2.5", customer=5), sale("008", 2, "2.5"), sale("009", 2, "4")
    )
    shop.build()

    def described(subject):
        columns = shop.cli("profile", subject, "--json").json["columns"]
        return {
            c["name"]: (
                c["type"],
                round(c["null_share"], 2),
                c["distinct"],
                c["max"],
                c["common"][0],
            )
            for c in columns
        }

    file, table = described(path), described(SILVER)
    assert file["InvoiceNo"] == ("String", 0, 3, "009", ["007", 1])
    assert file["UnitPrice"] == ("Decimal(18, 2)", 0, 2, "4.00", ["2.50", 2])
    assert file["CustomerID"] == ("Int64", 0.67, 1, 5, [5, 1])
    assert table["customer_id"] == file["CustomerID"]
    assert file["InvoiceDate"][0] == "Datetime"
    assert table["day"][3] == "2011-03-02"
    assert "lh.Source(" in shop.cli("profile", path).out


def test_a_second_currency_holds_its_days_until_one_is_declared(shop):
    shop.deliver(1, sale(1, 1, "£1.00"))
    shop.deliver(2, sale(2, 2, "GBP 2.00"))
    shop.deliver(3, sale(3, 3, "$4.00"))

    reason = shop.build().held_because[SILVER]["2011-03-03"]
    assert "UnitPrice has both £ and $" in reason
    assert shop.revenue() == {1: 1, 2: 2}


def test_the_dialect_is_stored_with_the_delivery(shop):
    row = "1;A;B;1;13/03/2011 10:00;1,50;;Peru"
    path = shop.land("sales/2011-03-01.csv", "Sales", HEADER.replace(",", ";"), row)
    shop.build()

    ((dialect, skipped),) = shop.rows("SELECT dialect, skipped FROM meta.deliveries")
    expected = {
        "format": "csv",
        "separator": ";",
        "quote": '"',
        "escape": "",
        "header_line": 2,
        "header_rows": 1,
        "decimal": {"UnitPrice": ","},
        "dates": {"InvoiceDate": "day-first"},
    }
    assert (json.loads(dialect), json.loads(skipped)) == (expected, {"title": 1})
    assert shop.cli("profile", path, "--json").json["dialect"].items() >= expected.items()
