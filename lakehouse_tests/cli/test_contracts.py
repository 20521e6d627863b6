import json
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml

from lakehouse.contracts.catalog import CLAUSES
from lakehouse_tests.lakes import GOLD, SILVER, sale

PROJECT = """
from datetime import date
import pandera.polars as pa, polars as pl
import lakehouse as lh
kinds = {"day": date, "n": pl.Int32, "price": pl.Decimal(9, 2)}
source = lh.Source("bronze.things", columns=kinds)
schema = pa.DataFrameSchema({name: pa.Column(kind) for name, kind in kinds.items()})
table = lh.Table("silver.things", schema=schema, inputs=[source], sql="FROM bronze.things")
project = lh.Project([table], start="2011-03-01")
"""


def test_a_contract_prints_with_its_evidence(shop):
    assert "Nothing is published" in shop.cli("contract", GOLD).out
    shop.trade(1)
    shop.cli("build")

    (document,) = shop.cli("contract", GOLD, "--json").json["contracts"]
    outcomes = {each["check"]: each["outcome"] for each in document["checks"]}

    assert list(dict.fromkeys(each["clause"] for each in document["checks"])) == list(CLAUSES)
    assert [outcomes[n] for n in ("dictionary", "event_lag", "drill_age")] == [
        "passed",
        "warning",
        "not measured",
    ]
    text = shop.cli("contract", GOLD).out
    assert "Produced by data-engineering, for finance." in text
    assert "GBP    Sales less cancellations" in text


def test_the_document_lists_every_check_that_is_made(shop):
    shop.trade(1)
    shop.cli("build")
    documents = shop.cli("contract", "--json").json["contracts"]
    listed = {(d["table"], each["check"]) for d in documents for each in d["checks"]}
    assert (
        set(
            shop.rows(
                "SELECT table_name, check_name FROM meta.checks WHERE table_name NOT LIKE 'ind%'"
            )
        )
        <= listed
    )


@pytest.mark.parametrize("example", ["retail", "flights"])
def test_exported_contracts_pass_the_standards_schema(shop, example):
    standard = json.loads((files("open_data_contract_standard") / "schema.json").read_text())
    project = {"LAKEHOUSE_PROJECT": f"lakehouse.examples.{example}"}

    exported = shop.cli("contract", "--export", "contracts", "--json", **project).json["exported"]

    assert len(exported) > 6
    for path in exported:
        jsonschema.validate(yaml.safe_load(Path(path).read_text()), standard)
    ran = shop.cli("check", "--against", "contracts", **project)
    assert ran.status == 0
    assert "keeps its contracts" in ran.out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Int32", "Int64", None),
        ("Decimal(9, 2)", "Decimal(9, 1)", "price was Decimal(9, 2), and is Decimal(9, 1)"),
        ('"n": pl.Int32,', "", "n is gone"),
        ("silver.things", "silver.others", "silver.things is gone"),
    ],
)
def test_ci_finds_a_breaking_change_with_no_data(shop, old, new, message):
    def run(*arguments):
        return shop.cli(*arguments, LAKEHOUSE_PROJECT="things.py", LAKEHOUSE_HOME="nowhere")

    Path("things.py").write_text(PROJECT)
    run("contract", "--export", "contracts")
    Path("things.py").write_text(PROJECT.replace(old, new))

    ran = run("check", "--against", "contracts", "--junit", "out/report.xml")

    failures = [f.text for f in ElementTree.parse("out/report.xml").iter("failure")]
    if message:
        assert ran.status == 1
        assert message in ran.out
        assert len(failures) == 1
        assert message in failures[0]
    else:
        assert ran.status == 0
        assert "keeps its contracts" in ran.out
        assert failures == []
    assert not Path("nowhere").exists()


def test_a_folder_without_contracts_or_with_a_damaged_one(shop):
    assert "contract --export" in shop.cli("check", "--against", "contracts").err
    Path("gold.x.odcs.yaml").write_text("schema: [")
    ran = shop.cli("check", "--against", ".")
    assert ran.status == 2
    assert "gold.x.odcs.yaml" in ran.err
    assert "Restore it, or export it again" in ran.err


def test_plan_refuses_a_breaking_change_too(shop):
    Path("things.py").write_text(PROJECT)
    shop.land("things/2011-03-01.csv", "day,n,price", "2011-03-01,1,2.50")
    shop.cli("build", LAKEHOUSE_PROJECT="things.py")
    Path("things.py").write_text(PROJECT.replace("pl.Int32", "str"))

    for command in ("plan", "build"):
        ran = shop.cli(command)
        assert ran.status == 1
        assert "n was Int32, and is String" in ran.err
    ran = shop.cli("status")
    assert ran.status == 0
    assert "silver.things" in ran.out
    assert shop.rows("SELECT n FROM silver.things") == [(1,)]


def test_junit_reports_failures_warnings_and_what_was_not_measured(shop):
    shop.trade(1)
    shop.deliver(2, sale("1", 2, "\x07"))
    shop.cli("build")

    def cases(*options):
        shop.cli("check", "-s", SILVER, "--junit", "report.xml", *options)
        found = ElementTree.parse("report.xml").iter("testcase")
        return {case.get("name"): [child.tag for child in case] for case in found}

    lenient = cases()
    assert lenient["schema: schema"] == ["failure"]
    assert lenient["no partition is held"] == ["failure"]
    assert lenient["recoverability: drill_age"] == ["skipped"]
    assert lenient["freshness: event_lag"] == ["system-out"]
    assert lenient["completeness: unique_key"] == []
    assert cases("--strict")["freshness: event_lag"] == ["failure"]
