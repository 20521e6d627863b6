"""The report after a bad night: what it says, whom it tells, and how it fits a screen."""

from dataclasses import replace

import pytest

import lakehouse as lh
from lakehouse.examples.retail.gold import daily_revenue
from lakehouse.examples.retail.silver import sales_lines
from lakehouse.reporting.report.page import render
from lakehouse_tests.lakes import BRONZE, GOLD, SILVER, at, revenue_of, sale
from lakehouse_tests.orders import ORDERS, order, orders, send, totals
from lakehouse_tests.reporting.pages import browser_page, calendar, cards, ratings

GOOD = "good", "good"


@pytest.fixture
def shop(shop):
    shop.now = at(11)
    shop.trade(*range(1, 11))
    shop.build()
    return shop


def test_a_sound_lake_has_nothing_to_say(shop):
    html = render(shop.workspace)
    assert "Every table can be trusted" in html
    assert cards(html) == []
    assert ratings(html) == dict.fromkeys([GOLD, SILVER, BRONZE], GOOD)


def test_a_bad_file_is_one_problem_with_its_effects_and_its_rejects(shop):
    shop.spoil(2)
    shop.build()
    html = render(shop.workspace)
    (card,) = cards(html)
    assert card.startswith(f"held {SILVER} 2011-03-02 1 of 3 rows are invalid")
    assert "File bronze.sales/2011-03-02.csv" in card
    assert f"lakehouse withdraw '{BRONZE}/2011-03-02.csv#2'" in card
    assert "Owned by data-engineering . Affects finance, planning" in card
    assert f"Tables {GOLD} 2011-03-02" in card
    assert "delivery line UnitPrice reason InvoiceNo" in card
    assert "2011-03-02.csv 2 -5 unit_price: fails" in card
    assert ratings(html) == {GOLD: ("held", "bad"), SILVER: ("held", "bad"), BRONZE: GOOD}
    assert calendar(shop, GOLD)["2011-03-02"][0] == "held"


def test_a_table_whose_files_are_gone_is_not_trusted_nor_is_what_reads_it(shop):
    (shop.home / "lake" / shop.files(SILVER)["2011-03-02"][0].path).unlink()
    html = render(shop.workspace)
    assert list(ratings(html).items()) == [
        (SILVER, ("damaged", "bad")),
        (GOLD, ("incomplete", "caution")),
        (BRONZE, GOOD),
    ]
    assert "lakehouse repair" in cards(html)[0]


def test_the_page_is_written_though_every_table_has_lost_its_files(shop):
    shop.declare(daily_revenue, lh.indicator("lines", sales_lines, "count(*)"))
    shop.deliver("2011-03-02-more.csv", *(sale(n, 2, price=n - 1) for n in range(40)))
    shop.build()
    for file in shop.home.glob("lake/**/*.parquet"):
        file.unlink()
    assert set(ratings(render(shop.workspace)).values()) == {("damaged", "bad")}


def test_changed_code_is_named_by_its_line(shop):
    shop.declare(revenue_of("amount * 2"))
    html = render(shop.workspace)
    assert ratings(html)[GOLD] == ("stale", "caution")
    assert "its code changed Code " in cards(html)[0]


def test_a_removed_table_is_listed(shop):
    shop.declare(sales_lines)
    assert ratings(render(shop.workspace))[GOLD] == ("orphaned", "bad")


def test_a_late_source_is_one_warning_for_all_that_read_it(shop):
    shop.use(
        lh.Project([daily_revenue], name="retail", start="2011-03-01", timezone="Europe/London")
    )
    shop.now = at(20)
    shop.build()
    html = render(shop.workspace)
    assert set(ratings(html).values()) == {("good", "caution")}
    (warning,) = (card for card in cards(html) if card.startswith("warning"))
    assert f"{BRONZE} it has delivered nothing for 7d" in warning
    assert f"Tables {SILVER} {GOLD}" in warning


@pytest.mark.parametrize(("scheme", "width"), [("light", 1120), ("dark", 375)])
def test_the_first_screen_the_filter_and_the_charts(lake_for, chromium, scheme, width):
    silver = orders(key="id")
    silver = replace(silver, contract=replace(silver.contract, owner="shop", consumers="board"))
    gold = [totals(f"gold.total_{n}", silver) for n in range(7)]
    lake = lake_for(*gold, lh.indicator("takings", silver, "sum(amount)"), end="2011-03-02")
    lake.now = at(3)
    send(lake, 1, order("a", 1, 5))
    send(lake, 2, order("<img src=x>", 2, -1))
    lake.build()
    (path := lake.home / "report.html").write_text(render(lake.workspace))

    with browser_page(
        chromium, color_scheme=scheme, viewport={"width": width, "height": 667}
    ) as page:
        page.goto(path.as_uri())
        for text in (
            "rows are invalid",
            "bronze.orders/2011-03-02.csv",
            "lakehouse withdraw",
            "board",
        ):
            box = page.locator("#problem-1").get_by_text(text).first.bounding_box()
            assert box["y"] + box["height"] < 667, text
        assert page.inner_text(".at-fault") == "-1"
        assert page.locator("img").count() == 0
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(background[4:].split(",")[0]) < 128) == (scheme == "dark")

        shown = page.locator(".table:visible > summary > strong")
        page.fill(".filter input", "board held")
        assert shown.all_inner_texts() == [ORDERS]
        page.fill(".filter input", "")
        page.click(".filter button.good")
        assert shown.all_inner_texts() == ["bronze.orders"]

        page.goto(f"{path.as_uri()}#{ORDERS}")  # which the filter has hidden
        page.wait_for_selector(".chart .point")
        page.reload()  # so that it is open while the page loads
        page.wait_for_selector(".chart .point")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
