import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

from lakehouse_tests.lakes import GOLD, SILVER
from lakehouse_tests.servers import webhook

REVENUE = ("build", "--select", f"+{GOLD}", "--json")


def test_each_table_is_a_run_with_its_facets(shop):
    shop.trade(1)
    shop.spoil(2)
    shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE="events.jsonl")

    events = list(map(json.loads, Path("events.jsonl").read_text().splitlines()))
    checks = [e for e in events if e["job"]["name"].endswith(".checks")]
    events = [event for event in events if event not in checks]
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
    assertions = checks[3]["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert checks[3]["inputs"][0]["name"] == silver["name"]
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
    assert len(bodies) == 12

    shop.trade(2)
    ran = shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE=url)

    assert ran.status == 0
    assert ran.json["release"] == 2
    assert "OpenLineage events were not sent" in ran.json["notes"][0]

    with webhook() as (url, later):
        assert shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE=url).json["notes"] == []
        shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE=url)
    assert len(later) == 12
    assert not any(body in bodies for body in later)


def test_a_collector_gets_its_key_at_its_own_path_and_is_tried_again(shop):
    seen = []

    class Flaky(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response({1: 503, 3: 422}.get(len(seen), 200))
            self.end_headers()

    shop.trade(1)
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/gateway"
        ran = shop.cli(*REVENUE, LAKEHOUSE_OPENLINEAGE=url, OPENLINEAGE_API_KEY="key")
        server.shutdown()

    assert seen == [("/gateway/api/v1/lineage", "Bearer key")] * 13
    assert ran.json["notes"] == ["OpenLineage refused 1 events as invalid, so they are dropped."]
