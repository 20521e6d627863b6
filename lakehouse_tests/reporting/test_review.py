"""What `plan` says of a change, and a diff as a pull request's comment."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

import lakehouse as lh
from lakehouse.engine.compile.select_lists import changed_expressions
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.reporting.diff import diff
from lakehouse.reporting.markdown import as_markdown
from lakehouse_tests.lakes import SILVER, revenue_of, sale

DAILY = f"SELECT day, country, sum(amount) AS total, count(*) AS n FROM {SILVER} GROUP BY ALL"


def project(sql=DAILY, contract=None):
    readers = {"total": "finance", "n": "planning"}
    return [
        lh.Table(
            "gold.daily",
            inputs=[sales_lines],
            sql=sql,
            key=["day", "country"],
            contract=contract or lh.Contract(),
        ),
        *(
            lh.Table(
                f"gold.{name}",
                sql=f"SELECT day, sum({name}) AS v FROM gold.daily GROUP BY 1",
                contract=lh.Contract(consumers=who),
            )
            for name, who in readers.items()
        ),
    ]


@pytest.fixture
def changes(shop):
    shop.declare(*project())
    shop.trade(1, 2)
    shop.build()

    def planned(*tables, status=0):
        shop.declare(*tables)
        ran = shop.cli_of_project("plan", "--json")
        assert ran.status == status
        return ran.json["changes"]

    return planned


def test_a_changed_column_breaks_and_names_its_readers(changes, shop):
    (change,) = changes(*project(DAILY.replace("sum(amount)", "sum(amount) + 1")))
    assert change.pop("seconds") > 0
    assert change == {
        "table": "gold.daily",
        "kind": "breaking",
        "added": [],
        "removed": [],
        "changed": ["total"],
        "refused": [],
        "affected": {"gold.total": ["v"]},
        "consumers": ["finance"],
        "partitions": 12,
    }
    assert (
        "The change to gold.daily breaks: 12 partitions, about" in shop.cli_of_project("plan").out
    )
    assert shop.plan() == shop.build().built


def test_a_new_column_or_table_only_adds(changes):
    more = project(DAILY.replace(" AS n", " AS n, max(amount) AS most"))
    found = changes(*more, lh.Table("gold.new", sql="SELECT day FROM gold.daily"))
    assert [(c["table"], c["kind"], c["added"], c["affected"]) for c in found] == [
        ("gold.daily", "additive", ["most"], {}),
        ("gold.new", "additive", ["day"], {}),
    ]


def test_a_contract_or_a_comment_changes_no_rows(changes):
    assert changes(*project(f"-- by day\n{DAILY}")) == []
    (change,) = changes(
        *project(contract=lh.Contract(checks={"some": "FROM gold.daily WHERE n = 0"}))
    )
    assert (change["kind"], change["partitions"]) == ("none", 10)


def test_a_change_that_the_contract_refuses_is_described_too(changes):
    (change,) = changes(*project(DAILY.replace(", count(*) AS n", ""))[:2], status=1)
    assert (change["kind"], change["removed"], change["refused"]) == (
        "breaking",
        ["n"],
        ["n is gone"],
    )


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("SELECT a, b FROM t", "SELECT a, b + 1 AS b FROM t", {"b"}),
        ("SELECT a AS x, x + 1 AS y FROM t", "SELECT b AS x, x + 1 AS y FROM t", {"x", "y"}),
        (
            "SELECT a, sum(b) AS s FROM t GROUP BY ALL",
            "SELECT a, max(b) AS s FROM t GROUP BY ALL",
            {"s"},
        ),
        (
            "SELECT a, sum(b) AS s FROM t GROUP BY ALL",
            "SELECT a, c, sum(b) AS s FROM t GROUP BY ALL",
            None,
        ),
        ("SELECT a, b FROM t GROUP BY 1, 2", "SELECT a, c AS b FROM t GROUP BY 1, 2", None),
        ("SELECT a FROM t", "SELECT a, sum(1) AS s FROM t WHERE b", None),
        ("SELECT 1 AS k FROM t", "SELECT 1 AS k, sum(a) AS s FROM t", None),
        ("SELECT first(a) AS x FROM t", "SELECT first(b) AS y, first(a) AS x FROM t", {"x", "y"}),
        ("SELECT DISTINCT a FROM t", "SELECT DISTINCT a, b FROM t", None),
        ("SELECT a FROM t", "SELECT a, unnest(b) AS c FROM t", None),
        ("SELECT a, b AS x FROM t WHERE x", "SELECT a, c AS x FROM t WHERE x", None),
    ],
)
def test_only_an_edit_that_keeps_the_rows_spares_the_other_columns(old, new, changed):
    assert changed_expressions(old, new) == changed


def test_a_view_that_no_table_reads_is_reviewed_too(changes, shop):
    (added,) = changes(*project(), lh.View("gold.some", sql="FROM gold.daily"))
    shop.build()
    (edited,) = changes(*project(), lh.View("gold.some", sql="FROM gold.daily WHERE n > 1"))
    assert (added["kind"], edited["kind"], edited["table"]) == ("additive", "breaking", "gold.some")
    shop.environment_of("dev").build()
    assert "The view gold.some differs" in shop.cli_of_project("diff", "--env", "dev").out


def test_a_comment_shows_users_text_as_text(shop):
    nasty = "<img src=x> [a](http://b) | `c` @team \\| #1"
    shop.deliver(1, sale(1, 1, country=nasty))
    shop.build()
    shop.declare(
        replace(revenue_of("amount * 2"), contract=daily_revenue.contract),
        lh.Table("gold.names", sql=f'SELECT country AS "<b>|x" FROM {SILVER}'),
    )
    shop.environment_of("dev").build()

    comment = shop.cli("diff", "--env", "dev", "--markdown").out

    assert "Partitions held: 1." in comment
    inline = [
        t
        for block in MarkdownIt("commonmark").enable("table").parse(comment)
        for t in block.children or ()
    ]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert not any(mark in t.content for t in inline if t.type == "text" for mark in "<[@|`")
    assert any("<img src=x>" in token.content for token in inline)


def test_a_comment_is_bounded(shop):
    shop.trade(1)
    shop.build()
    log = shop.workspace.log
    comment = as_markdown(list(diff(log.empty(), log.latest(), [SILVER])) * 500)
    assert 55_000 < len(comment) <= 60_000
    assert "more tables differ" in comment
