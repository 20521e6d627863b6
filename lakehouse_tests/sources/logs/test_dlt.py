"""dlt sources, on a local API that pages, limits the rate and fails."""

from urllib.parse import parse_qsl, urlsplit

import dlt
import pytest
from dlt.sources.helpers.requests import Client
from dlt.sources.rest_api import rest_api_source

import lakehouse as lh
from lakehouse.errors import UsageError
from lakehouse_tests.servers import json_api
from lakehouse_tests.sources.logs.clients import copy_of

ROWS = "SELECT id, updated FROM silver.issues ORDER BY ALL"


class Api:
    """Gives three items to a page, and refuses every third request."""

    def __init__(self):
        self.items, self.asked, self.failing_page = [], [], None

    def add(self, *keys, updated):
        self.items += [{"id": key, "updated": updated, "by": {"name": "é"}} for key in keys]

    def __call__(self, path):
        self.asked.append(query := dict(parse_qsl(urlsplit(path).query)))
        page, since = int(query["page"]), int(query["since"])
        if len(self.asked) % 3 == 0:
            return 429, {}
        if page == self.failing_page:
            return 500, {}
        return 200, [item for item in self.items if item["updated"] >= since][3 * page :][:3]

    def source(self):
        paginator = {"type": "page_number", "total_path": None}
        since = {"type": "incremental", "cursor_path": "updated", "initial_value": 0}
        endpoint = {"path": "issues", "params": {"since": since, "key": "s3cret"}}
        session = Client(request_backoff_factor=0, raise_for_status=False).session
        client = {"base_url": self.url, "paginator": paginator, "session": session}
        resources = [{"name": "issues", "primary_key": "id", "endpoint": endpoint}, "people"]
        return rest_api_source({"client": client, "resources": resources})


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with json_api(api := Api()) as api.url:
        yield api


def issues(function, **options):
    columns = {"id": int, "updated": int}
    return copy_of(lh.Source("bronze.issues", columns=columns, dlt=lh.Dlt(function, **options)))


def test_each_item_is_taken_once_and_the_state_is_in_the_lake(api, lake_for):
    lake = lake_for(issues(api.source, resource="issues"))
    api.add(*range(7), updated=1)
    assert lake.build().passed
    assert lake.build().release is None
    api.add(7, updated=1)
    api.add(1, updated=2)
    assert lake.plan()
    lake.build()
    assert api.asked[-1]["since"] == "1"
    assert lake.rows(ROWS) == sorted((item["id"], item["updated"]) for item in api.items)


def test_a_failure_midway_keeps_nothing_and_loses_nothing(api, lake_for):
    lake = lake_for(issues(api.source, resource="issues"))
    api.add(0, updated=1)
    lake.build()
    api.add(1, 2, 3, updated=9)
    api.add(4, 5, 6, 7, updated=2)
    api.failing_page = 2
    ran = lake.cli_of_project("build")
    assert (ran.status, "500" in ran.out + ran.err, "s3cret" in ran.out + ran.err) == (3, 1, 0)
    assert lake.rows(ROWS) == [(0, 1)]
    api.failing_page = None
    lake.build()
    assert [key for key, _ in lake.rows(ROWS)] == list(range(8))
    del api.items[0]
    assert lake.cli_of_project("resync", "issues").status == 0
    assert [key for key, _ in lake.rows(ROWS)] == list(range(1, 8))


def test_a_resource_that_replaces_its_table_does(lake_for):
    keys = [1, 2]

    @dlt.resource(write_disposition="replace")
    def everything():
        yield [{"id": key, "updated": 0} for key in keys]

    lake = lake_for(issues(everything))
    for keys[:] in ([1, 2], [2, 3], [], [1]):
        assert lake.build().passed
        assert lake.build().release is None
        assert lake.rows(ROWS) == [(key, 0) for key in keys]


def test_a_source_with_several_resources_must_name_one(api, lake_for):
    with pytest.raises(UsageError, match="set resource= to one of issues, people"):
        lake_for(issues(api.source)).build()


def test_a_hint_that_only_dlts_loader_applies_is_refused_until_its_column_is_declared(lake_for):
    def items():
        hints = {"gone": {"hard_delete": True, "data_type": "bool"}}
        rows = [{"id": 1, "gone": True}, {"id": 2, "gone": False}]
        return dlt.resource(rows, name="items", write_disposition="merge", columns=hints)

    def table(columns, **options):
        source = lh.Source("bronze.items", columns=columns, dlt=lh.Dlt(items))
        return copy_of(source, key="id", **options)

    with pytest.raises(UsageError, match="Declare gone, and give it to the table as deleted="):
        (lake := lake_for(table({"id": int}))).build()
    lake.declare(table({"id": int, "gone": bool}, deleted="gone"))
    lake.build()
    assert lake.rows("SELECT id FROM silver.items") == [(2,)]
