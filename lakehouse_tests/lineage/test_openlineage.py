import json
from pathlib import Path

from lakehouse_tests.lakes import GOLD, SILVER
from lakehouse_tests.servers import webhook

REVENUE = ("build", "--select", f"+{GOLD}", "--json")


def test_each_table_is_a_run_with_its_facets(shop):
    shop.trade(1)
    shop.spoil(2)
    shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE="events.jsonl")

    events = list(map(json.loads, Path("events.jsonl").read_text().splitlines()))
    assert [(e["job"]["name"], e["eventType"]) for e in events][:4] == [
        ("bronze.sales", "START"),
        ("bronze.sales", "COMPLETE"),
        (SILVER, "START"),
        (SILVER, "FAIL"),
    ]
    assert events[2]["run"]["runId"] == events[3]["run"]["runId"]
    assert events[2]["run"]["runId"] != events[0]["run"]["runId"]
    silver, gold = events[3]["outputs"][0], events[5]["outputs"][0]
    assert silver["namespace"] == "file"
    assert silver["name"] == f"{shop.home}/lake/silver/sales_lines"
    assert events[5]["inputs"][0]["name"] == silver["name"]
    assertions = silver["facets"]["dataQualityAssertions"]["assertions"]
    assert {a["assertion"] for a in assertions if not a["success"]} >= {"schema"}
    assert gold["facets"]["version"]["datasetVersion"] == "1"
    assert gold["facets"]["schema"]["fields"][2]["type"] == "DECIMAL(18, 3)"
    revenue = gold["facets"]["columnLineage"]["fields"]["revenue"]["inputFields"]
    assert {f["field"]: f["transformations"][0]["type"] for f in revenue} == {
        "amount": "DIRECT",
        "country": "INDIRECT",
        "day": "INDIRECT",
    }


def test_a_collector_gets_them_over_http_and_never_fails_a_build(shop):
    shop.trade(1)
    with webhook() as (url, bodies):
        assert shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE=url).json["notes"] == []
    assert len(bodies) == 6

    shop.trade(2)
    ran = shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE=url)

    assert ran.status == 0
    assert ran.json["release"] == 2
    assert "OpenLineage events were not sent" in ran.json["notes"][0]
