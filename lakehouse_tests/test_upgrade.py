"""A lake that commit 3a2b81f built has nothing stale, and nothing to check again, after an upgrade.

upgrade_lakes/ holds each project's lake and landing folder as 3a2b81f left them. A failure means
that users' lakes would be rebuilt, so fix the source, never an archive. To record a new project,
run this file with that commit's package:

    PYTHONPATH=<a checkout of 3a2b81f> python -P lakehouse_tests/test_upgrade.py PROJECT
"""

import gzip
import json
import os
import shutil
import sys
import tarfile
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

from lakehouse import cli
from lakehouse.tables.names import layer_of

HERE = Path(__file__).absolute().parent
LAKES = HERE / "upgrade_lakes"
SALES = "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country"
CUSTOMERS = "CustomerID,ChangedAt,Segment,Country,Deleted"
ORDERS = "id,placed_at,amount,version,deleted"


def run(*arguments, status=0):
    with redirect_stdout(StringIO()) as out:
        assert cli.run([*arguments, "--json"]) == status, out.getvalue()
    return json.loads(out.getvalue())


def use(project, start, end):
    os.environ.update(LAKEHOUSE_PROJECT=str(project), LAKEHOUSE_START=start, LAKEHOUSE_END=end)


def land(name, *lines):
    path = Path("data/landing", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def sales(day):
    """Enough valid lines that one invalid line does not hold the day."""
    countries = ["France", "United Kingdom", "Éire"]
    return [
        f"{day}{n // 3:02d},a{n % 4},THING,{n + 1},2011-03-{day} {9 + n // 3:02d}:15:00,"
        f"{n % 5}.125,{n // 3 % 4 or ''},{countries[n // 3 % 3]}"
        for n in range(30)
    ]


def build_retail():
    use("lakehouse.examples.retail", "2011-03-26", "2011-03-29")  # clocks go forward on the 27th
    invalid = "2690,A1,THING,1,2011-03-26 10:00:00,-1,,France"
    timeless = "2790,A1,THING,1,yesterday,1,,France"
    moved = "2600,A1,THING,2,2011-03-28 10:00:00,3,1,France"
    late = "C2691,A1,THING,-1,2011-03-26 23:30:00,3,1,France"
    land("sales/2011-03-26.csv", SALES, *sales(26), invalid)
    land("sales/2011-03-27.csv", SALES, *sales(27), timeless)
    land("sales/2011-03-28.csv", SALES, *sales(28), moved, late)
    land("sales/2011-03-29.csv", *(line.rpartition(",")[0] for line in [SALES, *sales(29)]))
    land(
        "customers/2011-03-25.csv",
        CUSTOMERS,
        *(f"{n},2011-03-01 00:00:00,retail,France,false" for n in (1, 2, 3)),
    )
    land(
        "customers/2011-03-27T12.csv",
        CUSTOMERS,
        "1,2011-03-20 00:00:00,trade,Spain,false",
        "2,2011-03-27 09:00:00,,,true",
    )
    run("build", status=1)  # the delivery with no Country holds its day


def build_flights():
    use("lakehouse.examples.flights", "2013-03-09", "2013-03-11")  # clocks go forward on the 10th
    for source, day, step in (("flights", 2, 40), ("weather", 3, 5)):
        packed = HERE.parent / "data" / "nycflights13" / source / "2013-03.csv.gz"
        header, *lines = gzip.decompress(packed.read_bytes()).decode().splitlines()
        lines = [line for line in lines if line.split(",")[day] in ("9", "10", "11")]
        land(f"{source}/2013-03-11.csv", header, *lines[::step])
    run("build")


def build_starter():
    run("init", ".")
    for sample in Path("data/landing/orders").iterdir():  # they are dated from today
        sample.unlink()
    use("shop.py", "2021-01-01", "2021-01-03")
    header = "id,placed_at,amount"
    land("orders/2021-01-01.csv", header, "a,2021-01-01 09:30,1.50", "b,2021-01-01 10:30,2.50")
    land("orders/2021-01-02.csv", header, "a,2021-01-02 09:30,3.50", "c,2021-01-01 23:59,4.00")
    run("build")


def build_awkward():
    Path("awkward.py").write_bytes((HERE / "upgrade_project.py").read_bytes())
    use("awkward.py", "2021-10-29", "2021-11-02")  # clocks go back on the 31st
    first = [f"{id_},2021-10-29 12:00,{n + 2}.00,1," for n, id_ in enumerate(["a1", "a2", "b1"])]
    land("orders/2021-10-29.csv", ORDERS, *first)
    land("orders/2021-10-29-copy.csv", ORDERS, *first)
    land("orders/2021-10-30.csv", ORDERS, "a3,2021-10-30 08:00,9.99,1,")
    land("stock/2021-10-29.csv", "id,units", "a,1", "b,2", "c,3")
    run("build")
    land(
        "orders/2021-10-30.csv",  # new bytes under an old name
        ORDERS,
        "a3,2021-10-30 08:00,4.00,1,",
        "c1,2021-10-30 09:00,5.00,2,",
        "c2,2021-10-30 10:00,-1.00,1,",
    )
    land(
        "orders/2021-10-31.csv",
        ORDERS,
        "b2,2021-10-31T01:30:00+01:00,6.00,1,",
        "b3,2021-10-31T01:30:00+00:00,7.00,1,",  # the same hour again
        "a1,2021-10-31 12:00,8.00,2,",  # moves from a closed day
        "b4,2021-10-29 15:00,1.25,1,",  # late
        "c1,2021-10-30 09:00,5.50,1,",  # an older version
        "a2,2021-10-29 12:00,3.00,2,true",
    )
    land("orders/2021-11-01.csv", ORDERS, "c3,2021-11-01 12:00,2.00,1,", "c4,soon,2.00,1,", "c5")
    land("orders/2021-11-02.csv", "order_id,placed_at,version", "c6,2021-11-02 12:00,1")
    land("stock/2021-10-31.csv", "id,units", "a,2", "c,9")
    run("build", status=1)


MISREAD_PROJECT = """\
from datetime import date, datetime

import pandera.polars as pa

import lakehouse as lh

source = lh.Source("bronze.feed", columns={"name": str, "at": datetime, "n": int})
columns = {"day": date, "name": str, "n": int}
table = lh.Table(
    "silver.feed",
    schema=pa.DataFrameSchema({n: pa.Column(kind, nullable=True) for n, kind in columns.items()}),
    inputs=[source],
    sql='SELECT coalesce("at", _arrived_at)::DATE AS day, name, n FROM bronze.feed',
    contract=lh.Contract(max_invalid=1),
)
project = lh.Project([table], start="2026-03-01", end="2026-03-06")
"""


def build_misread():
    Path("shop.py").write_text(MISREAD_PROJECT)
    use("shop.py", "2026-03-01", "2026-03-06")
    land(
        "feed/2026-03-01.csv",
        "name;at;n",
        "sound;01/03/2026 10:00:00;1",
        "bad;13/13/2026;x",
        "sound;13/03/2026;1",
    )
    land("feed/2026-03-02.csv", "name,at,n", "nut,2026-03-02,2", "Total,,2")
    land("feed/2026-03-03.jsonl", json.dumps({"name": " padded ", "at": "2026-03-03", "n": 3}))
    land("feed/2026-03-04.csv", "name,at,n", "hour,2026030410,4")
    land("feed/2026-03-05.jsonl", json.dumps({"name": "sound", "at": "2026-03-05", "n": 5}))
    run("build")


PROJECTS = {
    "retail": build_retail,
    "flights": build_flights,
    "starter": build_starter,
    "awkward": build_awkward,
}
TOO_NARROW = "gold.running"  # it declares one month, and joins that month of any year
NO_LONGER_DECLARED = ["gold.monthly_revenue", "gold.product_demand_7d"]  # their windows


def partitions():
    """Return each partition's hashes, by table and key."""
    sql = """
        SELECT table_name, partition, status, rows, code_version, fingerprint, digest
        FROM meta.partitions
    """
    return {(row.pop("table_name"), row.pop("partition")): row for row in run("query", sql)}


def comparable(found, changed):
    """Keep only the digests of the tables whose fingerprints have a reason to differ."""
    return {key: row["digest"] if key[0] in changed else row for key, row in found.items()}


def record(project):
    """Build a project, and archive it with what `plan` and `build` then said."""
    with TemporaryDirectory() as folder, chdir(folder), patch.dict(os.environ):
        os.environ.update(LAKEHOUSE_USER="tester", DAGSTER_DISABLE_TELEMETRY="1")
        (PROJECTS | {"misread": build_misread})[project]()
        plan = run("plan")
        recorded = {
            "environment": {k: v for k, v in os.environ.items() if k.startswith("LAKEHOUSE_")},
            "plan": steps(plan),
            "partitions": [[*key, row] for key, row in partitions().items()],
        }
        Path("recorded.json").write_text(json.dumps(recorded, indent=1))
        with tarfile.open(LAKES / f"{project}.tar.xz", "x:xz") as archive:
            for path in ["recorded.json", "data/lake", "data/landing", *Path().glob("shop.py")]:
                archive.add(path)


def steps(plan):
    return sorted([step["table"], step["partition"], step["action"]] for step in plan["stale"])


@pytest.fixture(autouse=True)
def restored_environment():
    with patch.dict(os.environ):
        yield


@pytest.fixture(params=PROJECTS)
def project(request):
    return request.param


@pytest.fixture
def recorded(project):
    """Unpack the project's old lake into the working folder, and return what was recorded."""
    with tarfile.open(LAKES / f"{project}.tar.xz") as archive:
        archive.extractall(filter="data")
    shutil.copy(HERE / "upgrade_project.py", "awkward.py")
    found = json.loads(Path("recorded.json").read_text())
    os.environ.update(found["environment"])
    return found | {"partitions": {(table, key): row for table, key, row in found["partitions"]}}


def test_an_old_lake_builds_only_what_it_read_too_little_for(project, recorded):
    held, plan = recorded["plan"], run("plan")
    assert {action for _, _, action in held} <= {"stay_held"}
    assert [step for step in steps(plan) if step[0] != TOO_NARROW] == held
    reasons = {step["reason"] for step in plan["stale"] if step["table"] == TOO_NARROW}
    expected = {"it was built from too narrow a window of silver.corrected"}
    assert reasons == (expected if project == "awkward" else set())

    result = run("build", status=1 if held else 0)
    assert (result["built"].keys() - {TOO_NARROW}, result["rechecked"]) == (set(), {})
    assert bool(result["releases"]) == bool(reasons)
    assert comparable(partitions(), [TOO_NARROW]) == comparable(
        recorded["partitions"], [TOO_NARROW]
    )


def test_a_new_lake_gets_the_same_code_versions_and_digests(project, recorded):
    """A derived table's fingerprints differ, since they now cover only the columns that it uses."""
    Path("new").mkdir()
    with chdir("new"):
        PROJECTS[project]()
        edited = [TOO_NARROW, *NO_LONGER_DECLARED]
        both = partitions(), recorded["partitions"]
        for (table, _), row in (each for found in both for each in found.items()):
            row["fingerprint"] = layer_of(table) in ("bronze", "silver") and row["fingerprint"]
        assert comparable(both[0], edited) == comparable(both[1], edited)


@pytest.mark.parametrize("project", ["misread"])
def test_only_the_deliveries_that_were_misread_are_read_again(recorded):
    result = run("build")

    noted = [note.split()[1] for note in result["notes"] if "was misread" in note]
    assert noted == ["2026-03-02.csv", "2026-03-03.jsonl", "2026-03-04.csv"]
    assert result["built"]["silver.feed"] == ["2026-03-02", "2026-03-03", "2026-03-04"]
    rows = run("query", "SELECT name, n FROM silver.feed ORDER BY day")
    assert [tuple(row.values()) for row in rows] == [
        ("sound", 1),
        ("nut", 2),
        (" padded ", 3),
        ("hour", 4),
        ("sound", 5),
    ]
    assert run("build")["release"] is None
    run("build", "--force", "--select", "silver.feed")
    assert run("query", "SELECT name, n FROM silver.feed ORDER BY day") == rows


if __name__ == "__main__":
    record(sys.argv[1])
