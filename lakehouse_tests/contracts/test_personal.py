"""A personal column's values are masked wherever they would be shown, as are those made from it."""

from datetime import date
from pathlib import Path

import pandera.polars as pa
import pytest

import lakehouse as lh
from lakehouse.engine.compile.project import CompiledProject
from lakehouse.errors import DeclarationError
from lakehouse_tests.lakes import march, schema
from lakehouse_tests.operations.erasure.scanning import holding

SECRET = "rehsifgnik"[::-1]  # backwards, since a release records this file
COLUMNS = {
    "day": date,
    "email": lh.Column(str, personal=True),
    "age": lh.Column(int, personal=True),
    "n": int,
}
PEOPLE = lh.Source("bronze.people", columns=COLUMNS)
SILVER = lh.Table(
    "silver.people",
    sql="SELECT day, upper(email) AS address, n FROM bronze.people",
    schema=schema(n=pa.Column(int, pa.Check.ge(0))),
    inputs=[PEOPLE],
)


def gold(sql, **options):
    return lh.Table("gold.t", sql=f"SELECT {sql}", inputs=[SILVER], **options)


@pytest.mark.parametrize(
    ("table", "personal"),
    [
        (gold("day, string_agg(address) AS all_of FROM silver.people GROUP BY 1"), ["all_of"]),
        (gold("day, count(DISTINCT address) AS people FROM silver.people GROUP BY 1"), []),
        (gold("day, n FROM silver.people WHERE address <> ''"), []),
        (gold("* FROM silver.people"), ["address"]),
        (
            gold(
                "length(address) AS size FROM silver.people",
                schema=schema(size=pa.Column(metadata={"personal": False})),
            ),
            [],
        ),
        (
            lh.Table("gold.t", inputs=[SILVER], polars=lambda rows: rows.select("day", "n")),
            ["day", "n"],
        ),
    ],
)
def test_lineage_carries_the_mark(lake_for, table, personal):
    assert list(lake_for(table).workspace.tables["gold.t"].personal) == personal


def test_a_contract_refuses_a_personal_column_with_the_path_to_it(lake_for):
    table = gold(
        "day, address[1:3] AS start FROM silver.people", contract=lh.Contract(allow_personal=False)
    )
    with pytest.raises(
        DeclarationError,
        match=r"bronze\.people\.email -> silver\.people\.address -> gold\.t\.start",
    ):
        lake_for(table).workspace.tables.check()


def test_no_sample_message_or_page_shows_a_personal_value(lake_for):
    contract = lh.Contract(checks={"small": "SELECT address AS who, n FROM gold.t WHERE n = 7"})
    table = gold(
        "day, address, if(n = 8, address::INT, n) AS n FROM silver.people",
        key="address",
        contract=contract,
    )
    lake = lake_for(table, end="2011-03-06")

    def deliver(day, *rows):
        lake.land(
            f"people/2011-03-0{day}.csv", "day,email,age,n", *(f"2011-03-0{day},{r}" for r in rows)
        )

    deliver(1, f"{SECRET}1,30,1")
    lake.cli_of_project("build")
    deliver(1, f"{SECRET}1,30,2")
    deliver(2, f"{SECRET}2,30,-1", f"{SECRET}2,30,1,ragged")  # held in silver
    deliver(3, f"{SECRET}3,30,7")  # fails a check
    deliver(4, f"{SECRET}4,30,8")  # fails the query
    deliver(5, f"{SECRET}1,30,1")  # has the first day's key
    deliver(6, *[f"x,{SECRET},1"] * 3)  # has a column that does not convert
    commands = [
        "build",
        "status",
        "check",
        "monitor",
        "diff",
        "quarantine",
        "profile silver.people",
        "profile bronze.people",
    ]
    commands += ["trace gold.t --partition 2011-03-01", "releases 2"]
    shown = {c: lake.cli_of_project(*c.split(), "--json").out for c in commands}
    shown["report"] = Path(lake.cli_of_project("report").out.strip()).read_text()

    assert [command for command, text in shown.items() if SECRET in text.lower()] == []
    assert [command for command, text in shown.items() if "***" not in text] == ["monitor"]
    assert lake.plan()["gold.t"] == march(2, 3, 4, 5, 6)
    assert [
        name
        for name in holding(lake, SECRET)
        if "dagster" in name or "_releases" in name or "_health" in name
    ] == []
    assert lake.value("SELECT min(address) FROM gold.t") == f"{SECRET}1".upper()


def test_a_folder_declares_subjects_and_marks(tmp_path):
    files = {
        "lakehouse.yaml": "start: 2011-03-01\n",
        "bronze/people.yaml": "columns: {id: text, email: {type: text, personal: true}}\n"
        "subjects: {customer: id}\n",
        "bronze/notes.yaml": "columns: {email: text}\n"
        "subjects: {customer: {column: email, table: bronze.people}}\n",
        "silver/people.sql": "SELECT id, email, length(email) AS size FROM bronze.people",
        "silver/people.yaml": "columns: {size: {personal: false}}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    tables = CompiledProject(lh.load_project(tmp_path))
    assert list(tables["silver.people"].personal) == ["email"]
    assert [own[0].link for own in tables.subjects.values()] == [None, ("bronze.people", "email")]


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        ("mail", "subjects names no column mail"),
        (lh.Link("n", "bronze.persons"), "names no table bronze.persons"),
        (lh.Link("n", "silver.people"), "leads to bronze.people, which has no subject customer"),
        (lh.Link("n", "gold.t"), "gold.t.n is no plain copy"),
    ],
)
def test_a_subject_that_cannot_be_followed_is_refused(lake_for, subject, message):
    def load():
        other = lh.Source("bronze.other", columns={"n": int}, subjects={"customer": subject})
        lake_for(gold("n + 1 AS n FROM silver.people"), other).workspace.tables.check()

    with pytest.raises(DeclarationError, match=message):
        load()
