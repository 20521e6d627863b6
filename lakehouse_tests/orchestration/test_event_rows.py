"""The quick serializer and the bulk log store what Dagster's own would."""

import json
import sqlite3
from contextlib import closing

import dagster as dg
import pytest
from dagster._core.storage.event_log import SqliteEventLogStorage

from lakehouse.orchestration.compat.event_log import BulkEventLog
from lakehouse.orchestration.compat.event_rows import StepEvents, row_of
from lakehouse_tests.diagnosis.nights import DAYS, Nights
from lakehouse_tests.lakes import SILVER
from lakehouse_tests.orchestration.dagster_view import Dagster


def good_and_bad_nights(path):
    shop = Nights(path)
    shop.trade(*DAYS)
    shop.cli("build")
    shop.spoil(2)
    shop.rush(4)
    shop.cli("build")
    return shop


def select(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def test_each_event_of_a_build_is_written_as_dagster_writes_it(tmp_path, monkeypatch):
    seen, make_row = [], StepEvents.row

    def compared(self, event):
        row = make_row(self, event)
        theirs = row_of(self.entry(event)._replace(timestamp=row.timestamp))
        seen.append([each._replace(json=json.loads(each.json)) for each in (row, theirs)])
        return row

    monkeypatch.setattr(StepEvents, "row", compared)
    shop = good_and_bad_nights(tmp_path)

    assert len(seen) > 80
    assert [ours for ours, _ in seen] == [theirs for _, theirs in seen]
    with Dagster.beside(shop) as dagster:
        target = dagster.evaluation(SILVER, "schema", "2011-03-03").target_materialization_data
        assert target.storage_id == dagster.materialization(SILVER, "2011-03-03").storage_id


def test_the_index_has_the_rows_that_dagsters_own_log_would(tmp_path):
    shop = Nights(tmp_path)
    shop.trade(*DAYS[:2])
    shop.cli("build")
    ours = next(tmp_path.rglob("index.db"))
    stock = SqliteEventLogStorage(str(tmp_path / "stock"))
    for (text,) in select(ours, "SELECT event FROM event_logs ORDER BY id"):
        stock.store_event(dg.deserialize_value(text, dg.EventLogEntry))

    for columns in (
        "id, run_id, dagster_event_type, timestamp, step_key, asset_key, partition FROM event_logs",
        "* FROM asset_event_tags",
        "asset_key, last_run_id, last_materialization FROM asset_keys",
        """asset_key, check_name, partition, run_id, execution_status, evaluation_event_timestamp,
        evaluation_event_storage_id, materialization_event_storage_id
        FROM asset_check_executions""",
    ):
        expected = select(stock.path_for_shard("index"), f"SELECT {columns}")
        assert expected
        assert set(select(ours, f"SELECT {columns}")) == set(expected)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY name",
        "SELECT * FROM alembic_version",
        "PRAGMA journal_mode",
    ],
)
def test_a_runs_file_is_set_up_as_dagster_would(tmp_path, sql):
    logs = BulkEventLog(str(tmp_path / "ours")), SqliteEventLogStorage(str(tmp_path / "stock"))
    for log in logs:
        log.get_logs_for_run("run")

    ours, theirs = (select(log.path_for_shard("run"), sql) for log in logs)
    assert ours == theirs
