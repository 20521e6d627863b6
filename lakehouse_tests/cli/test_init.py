import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import polars as pl
import pytest
import yaml


@pytest.mark.parametrize("form", [(), ("--sql",)], ids=["python", "sql"])
def test_a_new_project_passes_its_own_ci_and_loads_in_dagster(shop, form):
    ran = shop.cli("init", "my shop", *form)
    assert ran.status == 0
    assert "Wrote a project in my shop" in ran.out
    workflow = yaml.safe_load(Path("my shop/.github/workflows/ci.yml").read_text())
    steps = [step["run"] for step in workflow["jobs"]["check"]["steps"] if "run" in step]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(command):
        return subprocess.check_output(
            shlex.split(command), cwd="my shop", env=os.environ | path, text=True
        )

    assert steps[0].startswith("pip install")
    shutil.copytree("my shop/contracts", "my shop/base/contracts")
    outputs = list(map(run, steps[1:]))

    assert "2 passed" in outputs[0]
    assert "Published release 1" in outputs[2]
    assert "warning" not in outputs[2]
    assert run("lakehouse query --csv 'SELECT count(*) FROM gold.revenue'").split()[1] == "7"
    (as_advised,) = (line for line in ran.out.splitlines() if "dagster asset list" in line)
    assert run(as_advised).split() == [
        "bronze/orders",
        "gold/revenue",
        "silver/orders",
    ]


@pytest.mark.parametrize("form", [(), ("--sql",)], ids=["python", "sql"])
def test_the_workflow_reviews_a_pull_request_and_promotes_it(shop, form, tmp_path, monkeypatch):
    shop.cli("init", "new", *form)
    monkeypatch.chdir("new")
    jobs = yaml.safe_load(Path(".github/workflows/environment.yml").read_text())["jobs"]
    own = dict.fromkeys(["LAKEHOUSE_START", "LAKEHOUSE_END"], "")
    own |= {"LAKEHOUSE_LAKE": str(tmp_path / "lake"), "LAKEHOUSE_ENVIRONMENTS": "lake"}
    total = "query", "SELECT sum(revenue) AS total FROM gold.revenue", "--json"
    assert shop.cli("build", LAKEHOUSE_HOME="data", **own).status == 0
    before = float(shop.cli(*total, **own).json[0]["total"])
    query = Path("gold/revenue.sql" if form else "shop.py")
    query.write_text(
        query.read_text().replace("FROM silver.orders", "FROM silver.orders WHERE 1 = 1")
    )
    shutil.rmtree("data")  # as a checkout has none

    for job in ("review", "promote"):  # each on a machine of its own
        variables = own | {
            "NAME": "pr-7",
            "GITHUB_STEP_SUMMARY": "summary.md",
            "LAKEHOUSE_HOME": job,
        }
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        for command in [step["run"] for step in jobs[job]["steps"] if "run" in step][1:]:
            subprocess.run(["bash", "-ec", command], env=os.environ | variables, check=True)

    assert "`pr-7` beside release 1" in Path("summary.md").read_text()
    (promotion,) = shop.cli("releases", "--json", **own).json["releases"][0]["decisions"]
    assert promotion["reason"] == "merged pr-7"
    assert float(shop.cli(*total, **own).json[0]["total"]) == before
    assert shop.cli("environments", "--json", **own).json == {"environments": []}


def test_the_workflows_pass_actionlint(shop, actionlint):
    shop.cli("init", "new")
    subprocess.run([actionlint, *Path("new/.github/workflows").iterdir()], check=True)


def test_init_overwrites_nothing(shop):
    Path("pyproject.toml").write_text("# mine")
    ran = shop.cli("init", ".")
    assert ran.status == 2
    assert "pyproject.toml exists already" in ran.err
    assert Path("pyproject.toml").read_text() == "# mine"
    assert not Path("shop.py").exists()


@pytest.fixture
def drafted(shop, monkeypatch):
    """Return a function that drafts a project and builds it, and gives a function to query it."""

    def cli(*words):
        unset = dict.fromkeys(["LAKEHOUSE_PROJECT", "LAKEHOUSE_START", "LAKEHOUSE_END"], "")
        return shop.cli(*words, LAKEHOUSE_HOME="data", **unset)

    def draft(*arguments):
        ran = cli("init", *arguments)
        assert ran.status == 0, ran.err
        monkeypatch.chdir("new")
        built = cli("build", "--json")
        assert (built.status, built.json["quarantined"]) == (0, {}), built.out
        return lambda sql: [tuple(row.values()) for row in cli("query", sql, "--json").json]

    return draft


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_a_project_from_several_kinds_of_file_builds_as_it_stands(drafted):
    save("in/Sales_2024-01-02.csv", "Order No,When,Total,order\n1,02/01/2024,5,007\n")
    save("in/Sales_2024-01-13.csv", "Order No,When,Total,order,No\n2,13/01/2024,2.50,008,NA\n")
    save("in/Sales_2024-01-14.csv", "Order No,When,Total,order\n")
    save("in/users.jsonl", '{"id": 1, "address": {"city": "York"}, "#: x": true}\n')
    save("in/README.md", "Our data")
    Path("in/visits/region=north").mkdir(parents=True)
    duckdb.sql("COPY (SELECT 3 AS n, TIME '09:00' AS t) TO 'in/visits/region=north/part-0.parquet'")

    query = drafted("new", "--from", "in")

    assert query('SELECT "when", total, "order" FROM silver.sales ORDER BY 1') == [
        ("2024-01-02", "5.00", "007"),
        ("2024-01-13", "2.50", "008"),
    ]
    assert query("FROM gold.sales_by_day ORDER BY 1") == [("2024-01-02", 1), ("2024-01-13", 1)]
    assert query("SELECT id, address_city, x FROM silver.users") == [(1, "York", True)]
    assert query("SELECT n, t, region FROM silver.visits") == [(3, "09:00:00", "north")]


def test_lists_get_the_types_that_fit_every_file(drafted):
    save("in/orders1.jsonl", '{"id": 1, "items": [], "odd": [1, {}], "none": []}\n')
    save("in/orders2.jsonl", '{"id": 2, "items": [{"sku": "007", "price": 1, "at": null}]}\n')
    item = '{"sku": "8", "price": 1.25, "at": "2024-01-02", "a: #b": [true]}'
    save("in/orders3.jsonl", f'{{"id": 3, "items": [{item}], "odd": [[2]]}}\n')
    row = "[1.5::DECIMAL(4, 1)] AS l, {'m': MAP {1: TIME '09:00'}} AS s"
    duckdb.sql(f"COPY (SELECT {row}) TO 'in/typed.parquet'")

    query = drafted("new", "--from", "in")

    items = "SELECT min(i.sku), sum(i.price), max(year(i.at)), bool_or(i['a: #b'][1])"
    assert query(f"{items} FROM silver.orders, unnest(items) t(i)") == [("007", "2.25", 2024, True)]
    assert query("SELECT odd FROM silver.orders WHERE id = 1") == [(["1", "{}"],)]
    assert query("SELECT l[1] * 2, s_m['1'] FROM silver.typed") == [("3.0", "09:00:00")]


def test_a_power_of_ten_is_a_number_only_among_fractions(drafted):
    save("a.csv", "pressure,code\n1012.5,12\n1e3,1e3\n")

    query = drafted("new", "--from", "a.csv")

    assert query("SELECT sum(pressure), max(code) FROM silver.a") == [("2012.50", "1e3")]


def test_a_plain_name_keeps_its_digits_and_its_letters(drafted):
    save("a.csv", "Größe,Сумма EUR,2024 Sales,2025 Sales,caféID\nx,1,2,3,y\n")

    query = drafted("new", "--from", "a.csv")

    names = 'grosse, сумма_eur, "2024_sales", "2025_sales", cafe_id'
    assert query(f"SELECT {names} FROM silver.a") == [("x", 1, 2, 3, "y")]


def test_the_files_that_a_shell_makes_of_a_glob_are_all_taken(drafted):
    for year in (2001, 2009):
        pl.DataFrame({"day": [f"{year}-05-06"], "n": [year]}).write_csv(f"counts{year}.csv")

    query = drafted("--from", "counts2001.csv", "counts2009.csv", "new")

    assert query("FROM gold.counts_by_month ORDER BY 1") == [("2001-05-01", 1), ("2009-05-01", 1)]


def test_data_that_cannot_be_read_leaves_no_project(shop):
    save("in/a.parquet", "not Parquet")
    for given, says in (("in", "a.parquet cannot be read"), ("nowhere", "no file or folder")):
        ran = shop.cli("init", "new", "--from", given)
        assert (ran.status, says in ran.err, Path("new").exists()) == (2, True, False)
