import json
import re
from datetime import date
from decimal import Decimal
from pathlib import Path
from textwrap import dedent

import duckdb
import jsonschema
import polars as pl
import pytest
import yaml

import lakehouse as lh
from lakehouse.engine.compile.project import CompiledProject
from lakehouse.errors import DeclarationError
from lakehouse.projects.folder.forms import json_schemas
from lakehouse.projects.folder.type_names import parse_type
from lakehouse_tests.lakes import Lake

FILES = {
    "lakehouse.yaml": "start: 2011-03-01\nend: 2011-03-05\ntimezone: Europe/London\n",
    "bronze/orders.yaml": """\
        nulls: [NULL]
        columns:
          id: bigint
          placed_at: timestamp
          country: {type: text, aliases: [land]}
          amount: decimal(12, 2)
        """,
    "silver/orders.sql": "SELECT placed_at::DATE AS day, id, country, amount\nFROM bronze.orders;",
    "silver/orders.yaml": """\
        key: id
        columns:
          country:
            isin: [NO, SE]
          amount: {ge: 0, unit: NOK}
        contract:
          max_invalid: 0.5
          ready_by: 16:00
        """,
    "silver/large.sql": "FROM silver.orders WHERE amount >= 2 -- the ones that matter",
    "silver/large.yml": "view: true",
    "gold/finance/revenue.sql": """\
        SELECT day, country,
            sum(amount * $rate) AS revenue
        FROM silver.large
        GROUP BY ALL
        """,
    "gold/finance/revenue.yaml": """\
        tags: finance
        params: {rate: 2}
        contract:
          checks:
            has_revenue: FROM gold.revenue WHERE revenue = 0
        """,
    "indicator/orders.yaml": "table: silver.orders\nvalue: count(*)\nbounds: [0, null]\n",
}
IN_PYTHON = """\
    import polars as pl

    import lakehouse as lh
    from gold._rates import SHARE

    tax = lh.Table(
        "gold.tax",
        inputs=["gold.revenue"],
        polars=lambda rows: rows.select("day", tax=pl.col("revenue").cast(float) * SHARE),
    )
    """


def write(files, encode=str.encode):
    for name, text in (FILES | files).items():
        (path := Path("shop", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(dedent(text)))
    return Path("shop")


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path / "home", lh.load_project(write({})))
    lake.land(
        "orders/2011-03-02.csv",
        "id,placed_at,land,amount",
        "1,2011-03-01 09:00,NO,2.50",
        "2,2011-03-01 10:00,SE,1.00",
        "3,2011-03-01 11:00,DK,9.00",
        "4,2011-03-02 11:00,NULL,4.00",
    )
    lake.run_here = lambda *words: lake.cli(*words, LAKEHOUSE_PROJECT="shop")
    return lake


def code_of(project):
    return {name: table.code_hash for name, table in CompiledProject(project).items()}


def test_a_folder_builds_and_takes_a_correction(lake):
    assert lake.run_here("build").status == 0
    lake.land("orders/2011-03-04.csv", "id,placed_at,land,amount", "2,2011-03-02 10:00,SE,3.00")
    ran = lake.run_here("build", "--select", "+tag:finance", "--json")

    assert ran.json["built"]["gold.revenue"] == ["2011-03-01", "2011-03-02"]
    assert {
        (r["day"].day, r["country"], r["revenue"]) for r in lake.delta("gold.revenue").to_dicts()
    } == {
        (1, "NO", Decimal(5)),
        (2, "SE", Decimal(6)),
        (2, None, Decimal(8)),
    }
    assert "isin" in lake.value("SELECT reason FROM meta.quarantine")
    assert lake.workspace.project.tables["silver.orders"].contract.ready_by == "16:00"


def test_python_tables_mix_in_and_the_recorded_folder_reproduces(lake):
    reader = {"gold/total.sql": "SELECT sum(tax) AS tax FROM gold.tax"}
    write({"gold/tax.py": IN_PYTHON, "gold/_rates.py": "SHARE = 0.25", **reader})
    assert lake.run_here("build").status == 0
    assert lake.value("FROM gold.total") == 3.25

    write({"gold/_rates.py": "SHARE = 0.5", "silver/large.sql": "FROM silver.orders"})
    assert lake.run_here("reproduce", "gold.total").status == 0
    assert lake.run_here("build").status == 0
    assert lake.value("FROM gold.total") == 7.5


@pytest.mark.parametrize(
    "command",
    ["plan", "status", "check", "verify", "doctor", "report", "lineage gold.revenue.revenue"],
)
def test_commands_work_from_inside_the_folder(lake, monkeypatch, command):
    monkeypatch.chdir("shop")
    assert lake.cli("build", LAKEHOUSE_PROJECT="").status == 0
    ran = lake.cli(*command.split(), LAKEHOUSE_PROJECT="")
    assert ran.status == 0, ran.out + ran.err


def test_files_saved_on_windows_declare_the_same():
    clean = code_of(lh.load_project(write({})))
    saved = write({}, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert code_of(lh.load_project(saved)) == clean


def test_it_declares_what_python_does():
    source = lh.Source("bronze.a", columns={"id": int, "at": lh.Column(date, format="%d%m%Y")})
    table = lh.Table(
        "silver.a",
        sql='SELECT "at" AS day, id, 1 AS n FROM bronze.a',
        key="id",
        lateness=lh.Lateness("3d", "correct", reverse="n"),
    )
    weekly = lh.Table(
        "gold.a", sql="FROM silver.a", inputs=[lh.trailing("silver.a", days=7, assume=True)]
    )
    expected = code_of(
        lh.Project([source, table, weekly], start="2011-03-01", timezone="Europe/London")
    )
    folder = write(
        {
            "bronze/a.yaml": "columns:\n  id: int\n  at: {type: date, format: '%d%m%Y'}",
            "silver/a.sql": table.sql,
            "silver/a.yaml": "key: [id]\nlateness: {after: 3d, policy: correct, reverse: n}",
            "gold/a.sql": weekly.sql,
            "gold/a.yaml": "inputs:\n- {table: silver.a, window: trailing, days: 7, assume: yes}",
        }
    )
    assert expected.items() <= code_of(lh.load_project(folder)).items()


@pytest.mark.parametrize(
    ("name", "text", "line", "says"),
    [
        ("silver/orders.yaml", "description: x\nkye: id", 2, "Did you mean key?"),
        ("silver/orders.yaml", "description: x\n\nkey: idd", 3, "key names no column idd"),
        ("silver/orders.yaml", "key: id\nowner: me", 2, "Put it under contract"),
        ("silver/orders.yaml", "key: id\nkey: day", 2, "given twice"),
        ("silver/orders.yaml", "key: id\ncontract:\n\towner: me", 3, "Indent with spaces"),
        ("silver/orders.yaml", "contract:\n  owner: a\n  freshness: soon", 3, "not a valid dur"),
        ("silver/orders.yaml", "contract:\n  owner: a\n  max_invalid: 5%", 3, "takes a number"),
        ("silver/orders.yaml", "contract:\n  owner: a\n  max_invalid: 5", 3, "Write 5% as 0.05"),
        ("silver/orders.yaml", "key: id\ncolumns:\n  id: int\n  cost: int", 4, "a column cost"),
        ("silver/orders.yaml", "key: id\ncolumns:\n  country: date", 3, "does not fit"),
        ("silver/orders.yaml", "key: id\ncolumns:\n  - id", 3, "no dash"),
        ("silver/orders.yaml", "key: id\ncolumns:\n  id: {ge: null}", 3, "cannot be used"),
        ("silver/orders.yaml", "key: id\ngrain: fortnight", 2, "one of hour, day"),
        ("silver/orders.yaml", "description: x\nkey:\n\ntags: a", 2, "key has no value"),
        ("silver/orders.yaml", "key: id\ngrain:", 2, "grain has no value"),
        ("silver/orders.yaml", "key: id\ncontract:\n# owner: me", 2, "contract has no value"),
        ("silver/orders.yaml", "contract:\n  owner: a\n  volume:", 3, "volume has no value"),
        ("silver/orders.yaml", "key: id\ncolumns:\n  amount:", 3, "amount has no value"),
        ("silver/orders.yaml", "key: id\ncolumns:\n  amount: {ge}", 3, "ge has no value"),
        ("silver/orders.yaml", "key:\n  - id\n  -\n  - day", 3, "an item of key has no value"),
        ("lakehouse.yaml", "start: 2011-03-01\nend:", 2, "end has no value"),
        ("silver/large.yml", "view: true\nkey: id", 2, "only a description"),
        ("silver/order.yaml", "key: id", 1, "Did you mean silver.orders?"),
        ("bronze/orders.yaml", "columns:\n  id: int\n  at: whenever", 3, "a type such as"),
        ("bronze/orders.yaml", "columns:\n  id: {type: decimal(9,2)}", 2, "type"),
        ("bronze/orders.yaml", "folder: orders", 1, "lacks columns"),
        ("bronze/other.sql", "SELECT 1", 1, "Move the query"),
        ("gold/x.sql", "SELECT day,\n  amuont\nFROM silver.orders", 2, "amuont"),
        ("gold/x.sql", "SELECT day\n\nFROM silver.order", 3, "Did you mean silver.orders?"),
        ("gold/x.sql", "SELECT day\nFROM silver.orders\nWHERE AND", 3, "does not parse"),
        ("gold/x.sql", "SELECT day,\n  nope(id) AS n\nFROM silver.orders", 2, "nope"),
        ("gold/My Table.sql", "SELECT 1 AS n", 1, "lower-case letters"),
        ("gold/revenue.sql", "SELECT 1 AS n", 1, "declares it too"),
        ("indicator/x.yaml", "value: count(*)\ntable: silver.order", 2, "no table silver.order"),
        ("lakehouse.yaml", "start: 2011-03-01\ntimezone: London", 2, "not a valid time zone"),
        ("lakehouse.yaml", "", 1, "lacks start"),
    ],
)
def test_an_error_names_its_file_and_line(lake, name, text, line, says):
    write({name: text})
    ran = lake.run_here("plan")
    assert ran.status == 2
    assert says in ran.err
    assert f"(shop/{name}:{line})" in ran.err


@pytest.mark.parametrize("rest", ["", "key: []\ndescription: ''\ncolumns: {n: {}}\ngrain: null"])
def test_a_file_may_be_empty_and_a_value_may_be_written_as_empty(rest):
    folder = write({"gold/x.sql": "SELECT 1 AS n", "gold/x.yaml": f"---\n{rest}"})
    assert lh.load_project(folder).tables["gold.x"].key == ()


def test_all_faulty_files_are_reported_at_once():
    faulty = {"gold/a.sql": "SELECT nope FROM silver.orders", "gold/b.sql": "SELECT 1 AS n"}
    with pytest.raises(DeclarationError) as raised:
        lh.load_project(write(faulty | {"gold/b.yaml": "kye: n", "bronze/c.yaml": "columns: 1"}))
    assert [fault.subject for fault in raised.value.faults] == ["bronze.c", "gold.a", "gold.b"]


def test_a_file_in_another_encoding_is_refused_by_name():
    (write({}) / "gold/x.sql").write_bytes("SELECT\n'£' AS sign".encode("cp1252"))
    with pytest.raises(DeclarationError, match=r"not UTF-8.*x\.sql:2"):
        lh.load_project("shop")


def test_a_query_outside_the_layers_is_named(caplog):
    lh.load_project(write({"marts/x.sql": "SELECT 1", "_notes/y.sql": "SELECT 1"}))
    assert [m.split()[0] for m in caplog.messages] == ["marts/x.sql"]


def test_yaml_that_an_editor_saved_as_text_is_named(caplog):
    lh.load_project(write({"gold/revenue.yaml.txt": "grain: null"}))
    assert caplog.messages == ["gold/revenue.yaml.txt is left out. Name it revenue.yaml."]


def test_choices_are_all_text_if_one_is_and_merges_may_be_several():
    settings = "columns:\n  a: &a {isin: [NO, 1.50]}\n  b: &b {isin: x}\n  c: {<<: [*a, *b]}"
    sql = "SELECT '1.50' AS a, 'x' AS b, 'NO' AS c"
    project = lh.load_project(write({"gold/x.sql": sql, "gold/x.yaml": settings}))
    assert lh.trial(project, "gold.x", {}).rows.rows() == [("1.50", "x", "NO")]


def test_the_json_schemas_take_what_loads_and_refuse_a_misspelling():
    kinds = {"lakehouse": "project", "bronze": "source", "indicator": "indicator"}
    schemas = json.loads(json.dumps(json_schemas()))
    for name, text in FILES.items():
        if not name.endswith(".sql"):
            schema = schemas[kinds.get(re.split("[./]", name)[0], "table")]
            document = json.loads(json.dumps(yaml.safe_load(dedent(text)), default=str))
            jsonschema.validate(document, schema)
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate(document | {"nmae": 1}, schema)
    assert "latest row wins" in schemas["table"]["properties"]["key"]["description"]


@pytest.mark.parametrize(
    "text",
    [
        "DECIMAL(12,2)",
        "numeric(7)",
        "double[][]",
        "varchar(10)[]",
        "DOUBLE PRECISION",
        'struct(mag double, "a ""b" varchar[])[]',
        "map(text, struct(n smallint))",
    ],
)
def test_a_type_means_what_it_does_in_duckdb(text):
    assert parse_type(text) == duckdb.sql(f"SELECT NULL::{text} AS x").pl().schema["x"]


@pytest.mark.parametrize(
    "text", ["", "decimal(40, 2)", "int int", "struct(a)", "map(text)", "list["]
)
def test_a_misspelt_type_is_refused(text):
    with pytest.raises((ValueError, KeyError)):
        parse_type(text)
    assert parse_type("list[float]") == pl.List(pl.Float64)
