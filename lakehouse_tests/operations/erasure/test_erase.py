"""Erasing a person leaves no trace of them, and everyone else whole."""

import gzip
import io
import json
import shutil
import threading
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import openpyxl
import pandera.polars as pa
import polars as pl
import pytest

import lakehouse as lh
from lakehouse.errors import UsageError
from lakehouse.operations.erasure.erase import erase
from lakehouse.operations.erasure.search import Search
from lakehouse.operations.maintain import maintain
from lakehouse.operations.rollback import rollback
from lakehouse.sources.identities import usual_spelling
from lakehouse.storage.records import Pin
from lakehouse_tests.lakes import Lake, contents, march, schema
from lakehouse_tests.operations.erasure.people import (
    ANN,
    COLUMNS,
    HEADER,
    MARKERS,
    NOTE,
    ORDERS,
    forget,
    row,
    send,
    tables,
)
from lakehouse_tests.operations.erasure.scanning import holding
from lakehouse_tests.orders import standing
from lakehouse_tests.sources.logs.clients import copy_of
from lakehouse_tests.storage.specimen import LAKES, declared

END = "2011-03-04"


@pytest.fixture
def lake(lake_for):
    lake = lake_for(*tables(), end=END)
    send(lake, 1, row("a", 1, 5), row("b", 1, 7, ANN), row("c", 2, 1, "8"))
    send(lake, 2, row("d", 2, 2), row("e", 2, 3, "987654321"))
    return lake


def passes(lake, *words):
    ran = lake.cli_of_project(*words, "--json")
    assert ran.status == 0, ran.out + ran.err
    return ran.json


def test_every_release_loses_her_and_keeps_everyone_else(lake_for):
    lake = lake_for(*tables(), end=END)
    send(lake, 1, row("a", 1, 5), row("b", 1, 7, ANN), row("c", 2, 1, "8"))
    passes(lake, "build")
    lake.workspace.log.pin("model", Pin(1))
    lake.declare(*tables(factor=2))
    rejected, ragged = row("x", 3, -1, f"{ANN}.0"), row("y", 3, 1, ANN) + ",extra"
    send(lake, 2, row("a", 2, 9, f" 0{ANN} "), rejected, ragged, row("d", 3), row("f", 3))
    passes(lake, "build")
    send(lake, 3, row("g", 4, -1, ANN))  # which is held, with her row as the sample
    lake.cli_of_project("build")
    lake.cli_of_project("check")
    lake.cli_of_project("monitor")
    passes(lake, "report")
    before = {
        name.split("/")[1 if name.startswith("lake") else 0] for name in holding(lake, *MARKERS)
    }
    assert before >= {
        "_raw",
        "_ledgers",
        "_pages",
        "_releases",
        "_checks",
        "bronze",
        "silver",
        "gold",
        "dagster",
    }

    receipt = passes(lake, "erase", "customer", ANN, "--reason", "ticket 12")

    assert holding(lake, *MARKERS) == []
    assert ANN not in json.dumps(receipt)
    assert (receipt["rows"], receipt["redacted_releases"]) == ({"bronze.orders": 5}, [1, 2, 3])
    assert receipt["search"]["mentions"] == receipt["search"]["unreadable"] == []
    assert receipt["beyond_reach"]["landing"] == [f"orders/{day}.csv" for day in march(1, 2, 3)]
    assert receipt["beyond_reach"]["consumers"] == ["model"]
    assert passes(lake, "erasures")["erasures"][0]["rows"] == receipt["rows"]
    totals = "SELECT day(day), total, notes FROM gold.daily ORDER BY 1"
    assert lake.rows(totals, 1) == [(1, 5, "na"), (2, 1, "nc")]
    assert (
        lake.rows(totals, 2) == lake.rows(totals) == [(1, 10, "na"), (2, 2, "nc"), (3, 4, "ndnf")]
    )
    assert lake.delta("gold.daily")["total"].sum() == 16
    assert "rewritten by erase: ticket 12" in lake.cli("releases").out

    assert lake.build().built == {
        "silver.orders": march(4),
        "gold.daily": march(4),
    }  # no longer held
    (account, _) = sorted(
        passes(lake, "verify", "--all")["accounts"], key=lambda a: a["table"], reverse=True
    )
    assert (account["delivered"], account["erased"], account["accepted"]) == (9, 5, 4)
    passes(lake, "check", "--deep")
    passes(lake, "drill", "--select", "silver.orders")
    passes(lake, "rollback", "1")
    assert lake.rows(totals) == [(1, 5, "na"), (2, 1, "nc")]
    passes(lake, "build", "--force")
    assert holding(lake, *MARKERS) == []


def test_what_is_built_for_many_releases_at_once_suits_each(lake_for):
    own = tables()
    lake = lake_for(*own, lh.indicator("orders", own[1], "count(*)"), end=END)
    for day in (1, 2, 3):
        send(lake, day, row(f"a{day}", day), row(f"b{day}", day, 1, ANN))
        lake.build(days=(day, day))

    def watermarks():
        states = (lake.workspace.log.release(n).table("indicator.orders") for n in (1, 2, 3))
        return [[version.newest_event for version in own.filled.values()] for own in states]

    before = watermarks()
    forget(lake)
    assert watermarks() == before
    for number in (1, 2, 3):
        assert lake.rows("SELECT value FROM indicator.orders", number) == [(1,)] * number
        release = lake.workspace.log.release(number)
        files = release.table("silver.orders").rows(release.store).files
        assert [(file.rows, file.pack_rows) for file in files] == [(1, 0)] * number


def test_she_stays_out_until_her_entry_is_lifted(lake):
    lake.build()
    forget(lake)
    send(lake, 1, row("a", 1, 6), row("b", 1, 7, ANN))  # sent again
    send(lake, 3, row("h", 3, 1, ANN), row("i", 3))
    lake.land("orders/2011-03-04.csv", f"no table, {ANN} {NOTE}")

    result = lake.build()

    assert "rows of erased people were left out (2)" in " ".join(result.notes)
    assert "names a person who has been erased" in result.problems[0]
    assert lake.rows("SELECT id FROM silver.orders ORDER BY 1") == [("a",), ("d",), ("e",), ("i",)]
    assert holding(lake, f",{ANN},", f"'{ANN}'", NOTE) == []

    assert passes(lake, "erase", "customer", ANN, "--lift") == {"lifted": 1}
    send(lake, 4, row("j", 4, 1, ANN))
    lake.build(force=True)
    assert lake.rows(f"SELECT id FROM silver.orders WHERE customer = {ANN}") == [("j",)]


def test_a_build_refuses_to_go_on_without_the_key_or_the_subject(lake):
    lake.build()
    forget(lake)
    key = (lake.home / "erasure.key").read_text()
    (lake.home / "erasure.key").unlink()
    assert lake.build().release is None
    send(lake, 3, row("h", 3, 1, ANN))
    with pytest.raises(UsageError, match="the key that keeps them out is missing"):
        lake.build()
    lake.configure(erasure_key="another")
    with pytest.raises(UsageError, match="is wrong"):
        lake.build()
    lake.configure(erasure_key=key)
    lake.declare(*tables(source=replace(ORDERS, subjects={})))
    with pytest.raises(UsageError, match="could come back unseen"):
        lake.build()
    assert holding(lake, NOTE, key.strip()) == []


def as_workbook(frame):
    book = openpyxl.Workbook()
    for line in (frame.columns, *frame.rows()):
        book.active.append(line)
    book.create_sheet("contacts").append([NOTE, int(ANN)])
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_zip(frame):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", frame[:1].write_csv())
        archive.writestr("b.csv", frame[1:].write_csv())
    return file.getvalue()


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


FORMATS = {
    "csv.gz": lambda frame: gzip.compress(frame.write_csv().encode()),
    "txt": lambda frame: frame.write_csv(separator="\t").encode("utf-16"),
    "json": lambda frame: json.dumps({"orders": frame.to_dicts()}).encode(),
    "parquet": lambda frame: written(frame.write_parquet),
    "avro": lambda frame: written(lambda file: frame.write_avro(file, "deflate", "order")),
    "xlsx": as_workbook,
    "zip": as_zip,
}


def test_a_delivery_of_any_format_loses_her_and_can_be_read_again(lake_for):
    lake = lake_for(*tables()[:2], end=END)
    for ending, write in FORMATS.items():
        lines = [HEADER, row(f"her {ending}", 1, 1, ANN), row(ending, 1)]
        lake.land(f"orders/2011-03-01.{ending}", write(pl.read_csv("\n".join(lines).encode())))
    lake.land("orders/2011-03-02.csv", f"Prepared for {ANN} {NOTE}", "", HEADER, row("titled", 2))
    lake.land("orders/2011-03-03.csv.gz", gzip.compress(f"{ANN} {NOTE}".encode()))
    lake.build()
    assert len([name for name in holding(lake, NOTE) if "_raw" in name]) == len(FORMATS) + 2

    assert forget(lake).rows == {"bronze.orders": len(FORMATS)}

    assert holding(lake, *MARKERS) == []
    others = sorted((name,) for name in [*FORMATS, "titled"])
    assert lake.rows("SELECT id FROM silver.orders ORDER BY 1") == others
    assert lake.build().built == {}
    digests = lake.digests()
    lake.build(force=True)
    assert lake.digests() == digests
    (
        lake.home / "lake" / lake.state("bronze.orders").deliveries["2011-03-01.xlsx"].raw_path
    ).unlink()
    assert lake.cli_of_project("repair", "--json").json["unrepaired"] == []
    assert holding(lake, *MARKERS) == []


def test_a_source_with_only_her_orders_numbers_loses_them_too(lake):
    link = lh.Link("order_id", "silver.orders", key="id")
    lines = lh.Source(
        "bronze.lines", columns={"order_id": str, "item": str}, subjects={"customer": link}
    )
    lake.declare(
        *tables(), lines, lh.Table("silver.lines", sql="SELECT order_id, item FROM bronze.lines")
    )
    lake.land("lines/2011-03-01.csv", "order_id,item", "a,tea", f"b,{NOTE}")
    lake.build()
    assert forget(lake).rows == {"bronze.orders": 1, "bronze.lines": 1}
    send(lake, 3, row("h", 3, 1, ANN))
    lake.land("lines/2011-03-03.csv", "order_id,item", f"h,{NOTE}", f"b,{NOTE}", "d,jam")
    lake.build()
    lake.land("lines/2011-03-04.csv", "order_id,item", f"h,{NOTE}")
    lake.build()
    assert lake.rows("SELECT item FROM silver.lines ORDER BY 1") == [("jam",), ("tea",)]
    assert holding(lake, NOTE) == []


def test_rows_that_come_before_their_link_go_when_it_does(lake):
    link = lh.Link("id", ORDERS.name)
    lines = lh.Source("bronze.lines", columns={"id": str, "item": str}, subjects={"customer": link})
    lake.declare(*tables(), lines, copy_of(lines))
    lake.land("lines/2011-03-01.csv", "id,item", "a,tea", f"h,{NOTE}", f"i,{NOTE}")
    lake.build()
    forget(lake)
    assert len(lake.rows("FROM silver.lines")) == 3  # nothing says yet whose they are

    send(lake, 3, row("h", 3, 1, ANN), row("f", 3))
    assert "taken out (1). Earlier releases still have them" in " ".join(lake.build().notes)
    assert lake.rows("SELECT id FROM silver.lines ORDER BY 1") == [("a",), ("i",)]
    passes(lake, "verify", "--all")

    send(lake, 4, row("i", 4, 1, ANN), row("g", 4))
    assert "bronze.lines: it was not selected" in " ".join(lake.build("+silver.orders").notes)
    forget(lake)
    assert lake.rows("FROM silver.lines") == [("a", "tea")]
    assert holding(lake, *MARKERS) == []


def test_rows_of_an_expired_delivery_go_by_the_column_that_copies_the_subject(lake):
    own = tables(source=replace(ORDERS, keep="1d"))
    lake.use(lh.Project(own, start="2011-03-01", end=END, keep_releases="0d"))
    lake.build()
    for _ in range(2):
        lake.now += timedelta(days=2)
        maintain(lake.workspace, dry_run=False)
    assert not any("_raw" in name for name in holding(lake, NOTE))
    forget(lake)
    assert " ".join(holding(lake, NOTE)) == ""
    assert lake.rows("SELECT day(day), total FROM gold.daily ORDER BY 1") == [(1, 5), (2, 6)]
    assert lake.plan() == {}


def test_an_expired_delivery_still_links_her_orders_lines(lake):
    link = lh.Link("id", ORDERS.name)
    lines = lh.Source("bronze.lines", columns={"id": str, "item": str}, subjects={"customer": link})
    own = [*tables(source=replace(ORDERS, keep="1d")), lines, copy_of(lines)]
    lake.use(lh.Project(own, start="2011-03-01", end=END, keep_releases="0d"))
    lake.land("lines/2011-03-01.csv", "id,item", "a,tea", f"b,{NOTE}", "B,jam")
    lake.build()
    for _ in range(2):
        lake.now += timedelta(days=2)
        maintain(lake.workspace, dry_run=False)
    rows = passes(lake, "subject", "customer", ANN)["rows"]
    assert (rows["silver.orders"], rows["silver.lines"]) == (1, 1)
    forget(lake)
    assert lake.rows("FROM silver.lines ORDER BY 2") == [("B", "jam"), ("a", "tea")]
    assert holding(lake, NOTE) == []


def visits(kind, **more):
    columns = {"who": kind, "n": int, **more}
    source = lh.Source("bronze.visits", columns=columns, subjects={"customer": "who"})
    return source, copy_of(source, contract=lh.Contract(max_invalid=1))


@pytest.mark.parametrize(
    ("kind", "value", "theirs", "others"),
    [
        (lh.Column(int, nulls="guest"), "3", ["3,1", "#3,1"], ["guest,3", "-3,3", "7,2011-03-01,"]),
        (str, "ann@ex.de", ["Ann@ex.de,1,"], ["mary.ann@ex.de,1,", "ann@ex.de.uk,1,"]),
        (str, "strauß@ex.de", ["STRAUSS@ex.de,1", r"x,1,strau\u00df@ex.de"], ["bo@ex.de,1"]),
    ],
)
def test_only_their_own_rows_go(lake_for, kind, value, theirs, others):
    lake = lake_for(*visits(kind), end=END)
    lake.land(
        "visits/2011-03-01.csv",
        "who,n",
        *["8,1"] * 5,
        *theirs,
        *(f"{r}x" if r[-1] == "," else r for r in others),
    )
    lake.build()
    assert forget(lake, value).rows == {"bronze.visits": len(theirs)}


@pytest.mark.parametrize("value", ["strauß@ex.de", "İpek@ex.tr", "νίκος@ex.gr", "jörg@ex.de"])
def test_the_search_finds_a_value_that_is_not_ascii(value):
    written = [value, json.dumps(value), unicodedata.normalize("NFD", value)]
    assert all(Search([value]).is_in(pl.Series([f"call {text} now"])) for text in written)


def test_a_file_without_the_subjects_column_waits_and_loses_nobody(lake_for):
    lake = lake_for(*visits(int, tags=lh.Column(list[int], optional=True)), end=END)
    lake.land("visits/2011-03-01.jsonl", '{"who": 250, "n": 1}', '{"who": 7, "n": 2, "tags": [1]}')
    lake.build()
    forget(lake, "250")
    lake.land("visits/2011-03-02.csv", "customer,n", "7,250", "250,3")
    assert "has no column who" in lake.build().outages[0]
    lake.declare(
        *visits(lh.Column(int, aliases="customer"), tags=lh.Column(list[int], optional=True))
    )
    assert lake.build().passed
    assert lake.rows("SELECT who, n FROM silver.visits ORDER BY n") == [(7, 2), (7, 250)]


def test_a_file_that_is_cut_short_goes_and_a_retired_source_is_named(lake):
    text = "\n".join([HEADER, row("z", 1, 1, ANN), *(row(str(n), 1) for n in range(3000))])
    lake.land("orders/2011-03-03.csv.gz", gzip.compress(text.encode())[:3000])
    lake.land("visits/2011-03-01.csv", "who,n", "7,1")
    lake.declare(*tables(), *visits(int))
    lake.build()
    lake.declare(*tables())
    receipt = forget(lake)
    assert (receipt.search.unreadable, receipt.search.mentions) == ([], [])
    assert "orders/2011-03-03.csv.gz" in receipt.beyond_reach.landing
    assert "bronze.visits has left the project" in receipt.beyond_reach.notes[-1]


def test_a_lookup_a_function_and_a_running_table_lose_her(lake):
    visits = lh.Source("bronze.visits", columns={"day": date, "id": str})
    sql = "SELECT v.day, id, note FROM bronze.visits v LEFT JOIN silver.orders USING (id)"
    carried = lh.Table(
        "gold.carried",
        inputs=["gold.daily", lh.previous()],
        schema=schema(day=date, notes=pa.Column(str, nullable=True)),
        sql="""
            SELECT day, concat((SELECT notes FROM gold.carried), notes) AS notes
            FROM partitions LEFT JOIN gold.daily USING (day)
        """,
    )
    last = lh.Table(
        "gold.last",
        inputs=["silver.orders"],
        polars=lambda rows: rows.group_by("day").agg(pl.max("note")),
    )
    own = tables()
    lake.declare(
        *own,
        visits,
        lh.Table("silver.visits", sql=sql),
        carried,
        last,
        lh.indicator("taken", own[1], "sum(amount)"),
    )
    lake.land("visits/2011-03-01.csv", "day,id", "2011-03-03,a", "2011-03-03,b")
    lake.build()
    forget(lake)
    assert holding(lake, NOTE) == []
    assert lake.rows("SELECT id, note FROM silver.visits ORDER BY 1", 1) == [
        ("a", "na"),
        ("b", None),
    ]
    assert lake.value("SELECT max(notes) FROM gold.carried") == "nancndne"
    assert lake.plan() == {}
    passes(lake, "verify", "--all")


def test_a_rollback_stays_and_environments_and_candidates_lose_her(lake):
    lake.build()
    lake.declare(*tables(factor=2))
    lake.build()
    rollback(lake.workspace, 1, "wrong")
    send(lake, 3, row("h", 3, 1, ANN), row("i", 3, 4))
    lake.build("+silver.orders", candidate="next")
    lake.declare(*tables(factor=3))
    lake.environment_of("dev").build()
    lake.declare(*tables(factor=2))

    forget(lake)

    assert holding(lake, NOTE) == []
    assert lake.environment_of("dev").value("SELECT sum(total) FROM gold.daily") == 33
    assert lake.build("gold.daily").rolled_back == {"gold.daily": march(1, 2)}
    assert lake.value("SELECT sum(total) FROM gold.daily") == 11
    assert (
        lake.cli(
            "query",
            "SELECT id FROM silver.orders WHERE day > '2011-03-02'",
            "--release",
            "next",
            "--csv",
        ).out
        == "id\ni\n"
    )


def test_an_outside_environment_cannot_bring_her_back(lake, tmp_path):
    lake.build()
    laptop = Lake(tmp_path / "laptop", lake.workspace.project)
    laptop.configure(lake=lake.home / "lake")
    laptop.declare(*tables(factor=2))
    laptop.environment_of("dev").build()
    forget(lake)
    assert "older than an erasure" in laptop.cli("query", "SELECT 1", "--env", "dev").err
    assert laptop.promote("dev").reused == {}
    laptop.environment_of("dev").build()
    assert holding(lake, NOTE) == holding(laptop, NOTE) == []


def test_old_code_is_loaded_from_the_lake_and_its_releases_reproduce(lake):
    def project(factor):
        Path("shop.py").write_text(
            "import polars as pl, lakehouse as lh\n"
            "from lakehouse_tests.operations.erasure.people import tables\n"
            f"def total(rows): return rows.group_by('day').agg(pl.sum('amount') * {factor})\n"
            "gold = lh.Table('gold.total', inputs=['silver.orders'], polars=total)\n"
            "project = lh.Project([*tables()[:2], gold], start='2011-03-01')\n"
        )

    for factor, command in (
        (10, ["build"]),
        (200, ["build"]),
        (200, ["erase", "customer", ANN, "--reason", "asked"]),
    ):
        project(factor)
        ran = lake.run("lakehouse", *command, LAKEHOUSE_PROJECT="shop.py")
        assert ran.status == 0, ran.err
    assert [lake.value("SELECT sum(amount) FROM gold.total", n) for n in (1, 2, 3)] == [
        110,
        2200,
        2200,
    ]
    assert lake.cli("reproduce", "gold.total", "--release", "1", "--all").status == 0
    assert holding(lake, f",{ANN},", f" {ANN} ", NOTE) == []


def test_a_partition_whose_code_is_gone_is_removed_and_named(lake):
    def declare(function):
        lake.declare(*tables()[:2], lh.Table("gold.f", inputs=["silver.orders"], polars=function))
        lake.build()

    declare(lambda rows: rows.select("day", "note"))
    declare(lambda rows: rows.select("day", pl.col("note") + "!"))
    assert [*map(str, forget(lake).removed["gold.f"])] == [*march(1)]
    assert holding(lake, NOTE) == []
    assert lake.value("SELECT count(*) FROM gold.f", 1) == 3
    assert lake.value("SELECT count(*) FROM gold.f") == 4


def test_others_stay_published_though_their_share_of_bad_rows_rises(lake):
    send(lake, 3, row("p", 3, -1), row("q", 3, -1), row("r", 3), row("s", 3, 1, ANN))
    assert lake.build().passed
    forget(lake)
    assert lake.rows("SELECT id FROM silver.orders WHERE day = '2011-03-03'", 1) == [("r",)]
    assert lake.build().passed
    assert lake.verdict("silver.orders", "schema", 3).outcome == "warning"


def test_a_dry_run_changes_nothing_and_a_file_names_many(lake, tmp_path):
    lake.build()
    (tmp_path / "people.txt").write_text(f"\ufeff{ANN}\r\n\r\n 8 \r\n")
    arguments = "erase", "customer", "--from-file", tmp_path / "people.txt"
    before = contents(lake.home)
    planned = passes(lake, *arguments, "--dry-run")
    assert contents(lake.home) == before
    done = passes(lake, *arguments, "--reason", "asked")
    assert planned["rows"] == done["rows"] == {"bronze.orders": 2}
    assert planned["partitions"] == done["partitions"]
    assert lake.rows("SELECT id FROM silver.orders ORDER BY 1") == [("a",), ("d",), ("e",)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("client", ANN, "--reason", "x"), "There is no subject client"),
        (("customer", ANN), "Give a reason"),
        (("customer", ANN, "--reason", f"from {ANN}"), "must not have the value"),
        (("customer", " - ", "--reason", "x"), "needs a letter or a digit"),
        (("customer", "--reason", "x"), "Give one VALUE"),
    ],
)
def test_wrong_usage_is_refused(lake, words, message):
    ran = lake.cli_of_project("erase", *words)
    assert (ran.status, message in ran.err, ANN in ran.err) == (2, True, False)


@pytest.mark.parametrize(
    "text", ["17850.0", " 017850\t", "'17850", '="17850"', "17,850", "1.785E+4", "17850,00"]
)
def test_a_value_has_one_usual_spelling(text):
    assert usual_spelling(text) == "17850"


def test_a_build_that_began_before_the_erasure_does_not_bring_her_back(lake):
    lake.build()
    send(lake, 3, row("h", 3, 1, ANN), row("i", 3))
    rival, (has_read, may_commit) = (
        Lake(lake.home, lake.workspace.project),
        (threading.Event() for _ in range(2)),
    )

    def commit(manifest):
        has_read.set()
        assert may_commit.wait(60)
        return type(rival.workspace.log).commit(rival.workspace.log, manifest)

    def progress(task, *_):
        may_commit.set() if task.startswith("waiting") else None

    rival.workspace.log.commit = commit
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(rival.build)
        assert has_read.wait(60)
        erase(lake.workspace, "customer", [ANN], "asked", lambda *_: None, progress)
        assert building.result().release == 3
    assert lake.rows("SELECT id FROM silver.orders WHERE day = '2011-03-03'") == [("i",)]
    assert holding(lake, NOTE) == []


def test_a_topic_loses_her_messages_and_never_takes_them_again(lake_for, topic):
    kafka = lh.Kafka(servers_env="KAFKA", topic=topic.name)
    lake = lake_for(*tables(source=replace(ORDERS, kafka=kafka))[:2], end=END)

    def produce(*lines):
        for line in lines:
            topic.send(dict(zip(COLUMNS, line.split(","), strict=True)), key=line.split(",")[1])

    produce(row("a", 1), row("b", 1, 1, ANN), row("c", 1, 1, "8"))
    topic.send(f"{{broken {ANN} {NOTE}".encode())
    lake.build()
    assert forget(lake).rows == {"bronze.orders": 2}
    produce(row("d", 2, 1, ANN), row("e", 2))
    topic.send(None, key=ANN)
    lake.build()
    assert holding(lake, *MARKERS) == []
    assert lake.rows("SELECT id FROM silver.orders ORDER BY 1") == [("a",), ("c",), ("e",)]
    assert lake.build().release is None
    passes(lake, "verify", "--all")


def test_a_lake_of_format_1_loses_a_person(tmp_path):
    shutil.copytree(LAKES / "format_1", tmp_path / "lake")
    lake = declared(tmp_path, subjects={"customer": "id"})
    before = [standing(lake), lake.rows("SELECT id FROM silver.orders ORDER BY 1", 1)]
    marks = "'a'", "\na,", '"id":"a"', '\\"id\\":\\"a\\"'
    assert len(holding(lake, *marks)) > 8
    forget(lake, "a")
    assert standing(lake) == [each for each in before[0] if each[0] != "a"]
    assert lake.rows("SELECT id FROM silver.orders ORDER BY 1", 1) == before[1][1:]
    assert [name for name in holding(lake, *marks) if "_code" not in name] == []
    assert lake.rows("SELECT sum(total) FROM gold.totals", 1) == [(3,)]
    assert lake.build().built == {}
    assert lake.cli_of_project("verify", "--all").status == 0


def test_all_that_is_held_on_her_is_exported(lake, tmp_path):
    send(lake, 3, row("b", 3, 2, f"{ANN}.0"), row("x", 3, -1, ANN), row("y", 3))
    lake.build()
    found = passes(lake, "subject", "customer", ANN, "--export", tmp_path / "ann")
    assert found["rows"] == {
        "bronze.orders": 3,
        "silver.orders": 1,
        "silver.notes": 1,
        "gold.customers": 1,
    }
    assert found["unidentified"] == ["gold.daily", "gold.running"]
    assert pl.read_ndjson(tmp_path / "ann/bronze.orders.jsonl")["id"].to_list() == ["b", "b", "x"]
    assert lake.cli_of_project("subject", "customer", ANN, "--export", tmp_path / "ann").status == 2
