"""The quick serializer and the bulk log store what Dagster's own would."""

import json

from dagster._serdes import serialize_value

from lakehouse.orchestration.compat.event_json import EventSerializer
from lakehouse_tests.diagnosis.nights import DAYS, Nights
from lakehouse_tests.lakes import SILVER
from lakehouse_tests.orchestration.dagster_view import Dagster


def test_each_event_of_a_build_is_written_as_dagster_writes_it(tmp_path, monkeypatch):
    seen, serialize = [], EventSerializer.serialize

    def compared(self, entry):
        seen.append(
            (json.loads(text := serialize(self, entry)), json.loads(serialize_value(entry)))
        )
        return text

    monkeypatch.setattr(EventSerializer, "serialize", compared)
    shop = Nights(tmp_path)
    shop.trade(*DAYS)
    shop.cli("build")
    shop.spoil(2)
    shop.rush(4)
    shop.cli("build")

    assert len(seen) > 80
    assert [ours for ours, _ in seen] == [theirs for _, theirs in seen]
    with Dagster.beside(shop) as dagster:
        target = dagster.evaluation(SILVER, "schema", "2011-03-03").target_materialization_data
        assert target.storage_id == dagster.materialization(SILVER, "2011-03-03").storage_id
