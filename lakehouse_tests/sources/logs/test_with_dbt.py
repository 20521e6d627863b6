"""The features together: a dbt project on a change log is changed, erased from and rolled back."""

import json

import pytest

from lakehouse_tests.lakes import Lake
from lakehouse_tests.operations.erasure.people import ANN, NOTE, ORDERS
from lakehouse_tests.operations.erasure.scanning import holding
from lakehouse_tests.projects.test_dbt import Shop, day, keep_only

pytestmark = [pytest.mark.dbt, pytest.mark.server]

SPENT = """
    select day, email, (sum(pence) * {factor})::bigint as pence
    from {{{{ source('silver', 'sales') }}}} join {{{{ source('crm', 'people') }}}} using (customer)
    group by all
"""
FILES = {
    "lakehouse.yaml": f"start: {day(5)}",
    "bronze/sales.yaml": """
        columns: {id: int, customer: int, day: date, pence: int}
        changes: {url_env: SHOP, table: sales}
        subjects: {customer: customer}
    """,
    "silver/sales.sql": "FROM bronze.sales",
    "silver/sales.yaml": "key: id",
    "models/sources.yml": """
        sources:
          - {name: silver, tables: [{name: sales}]}
          - name: crm
            database: crm
            schema: main
            tables:
              - name: people
                config: {meta: {subjects: {customer: customer}}}
                columns: [{name: email, config: {meta: {personal: true}}}]
    """,
    "models/spent.sql": SPENT.format(factor=1),
    "models/other.sql": "select count(*) as sales from {{ source('silver', 'sales') }}",
}


def test_a_dbt_project_on_a_change_log_is_promoted_erased_and_rolled_back(postgres, tmp_path):
    keep_only(shop := Shop(tmp_path))
    for name, text in FILES.items():
        (shop.folder / name).parent.mkdir(exist_ok=True)
        (shop.folder / name).write_text(text)
    people = f"(VALUES (7, 'bo@example.com'), ({ANN}, '{NOTE}')) t(customer, email)"
    shop.change("crm", f"CREATE TABLE people AS FROM {people}")
    postgres.run(
        "CREATE TABLE sales (id int PRIMARY KEY, customer bigint, day date, pence int)",
        f"INSERT INTO sales VALUES (1, 7, '{day(2)}', 10), (2, {ANN}, '{day(2)}', 20)",
    )
    shop.build()
    postgres.run(f"INSERT INTO sales VALUES (3, {ANN}, '{day(1)}', 5), (4, 7, '{day(1)}', 1)")
    postgres.run("DELETE FROM sales WHERE id = 3")
    before = shop.build()["release"]

    def spent():
        return shop.rows("SELECT email, sum(pence) FROM main.spent GROUP BY 1")[1]

    (shop.folder / "models/spent.sql").write_text(SPENT.format(factor=2))
    assert list(shop.build("--env", "double")["built"]) == ["main.spent"]
    diff = shop.run("diff", "--env", "double").stdout
    assert "3 removed" in diff
    assert NOTE not in diff
    assert spent() == [("bo@example.com", 11), (NOTE, 20)]
    promoted = json.loads(shop.run("promote", "double", "--json").stdout)
    assert (promoted["built"], list(promoted["reused"])) == ({}, ["main.spent"])

    lake = Lake.of(shop.home, [ORDERS])  # only for its home
    assert holding(lake, ANN, NOTE)
    shop.run("erase", "customer", ANN, "--reason", "asked")
    assert holding(lake, ANN, NOTE) == []
    assert spent() == [("bo@example.com", 22)]

    shop.run("rollback", str(before))
    assert spent() == [("bo@example.com", 11)]
    shop.run("reproduce", "main.spent", "--release", "1")
    postgres.run("UPDATE sales SET pence = pence + 1")
    shop.change("crm", "INSERT INTO people VALUES (8, 'cy@example.com')")
    shop.build()
    shop.run("resync", "sales")
    assert spent() == [("bo@example.com", 26)]
    assert holding(lake, ANN, NOTE) == []
    shop.run("verify", "--all")
    shop.run("slot", "sales", "--drop")
