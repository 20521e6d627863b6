from datetime import date

import pytest

from lakehouse.examples.flights import project
from lakehouse_tests.lakes import CHECKOUT, Lake
from lakehouse_tests.orchestration.dagster_view import Dagster


@pytest.fixture
def flights(tmp_path):
    lake = Lake(tmp_path / "data", project)
    lake.now = lake.now.replace(year=2014)
    lake.configure(landing=CHECKOUT / "data" / "nycflights13")
    return lake


def test_a_quarter_of_flights(flights):
    built = flights.build().built

    counts = "SELECT count(*), count_if(cancelled) FROM silver.flights"
    assert flights.rows(counts) == [(80_789, 2_643)]
    assert flights.rows(f"{counts} WHERE day = '2013-03-10'")[0][0] == 908
    assert flights.rows(f"{counts} WHERE day = '2013-02-09'") == [(684, 393)]
    assert sum(key.startswith("2013-03-10") for key in built["gold.hourly_departures"]) == 23
    for table in ("gold.hourly_departures", "gold.carrier_months"):
        assert flights.rows(f"SELECT sum(flights), sum(cancelled) FROM {table}") == [
            (80_789, 2_643)
        ]
    assert (
        flights.rows(
            "SELECT departed_at::DATE - day, hour(departed_at) FROM silver.flights"
            " WHERE dep_time = 2400"
        )
        == [(1, 0)] * 6
    )

    # Worked out again from bronze: the newest valid reading whose hour had ended.
    assert flights.rows("""
        SELECT count(*), count_if(weather_hour IS DISTINCT FROM (
            SELECT max(time_hour::TIMESTAMPTZ) FROM bronze.weather AS w
            WHERE w.origin = f.origin AND time_hour::TIMESTAMPTZ + INTERVAL 1 HOUR <= f.scheduled_at
                AND coalesce(try_cast(wind_speed AS DOUBLE), 0) < 200
        )) FROM gold.flight_weather AS f
    """) == [(80_789, 0)]


def test_each_grain_is_a_job_of_its_own_in_dagster(flights):
    flights.configure(start=date(2013, 3, 9), end=date(2013, 3, 10))
    with Dagster.beside(flights) as dagster:
        assert dagster.run("build_monthly", "2013-03-01", "2013-03-01").success
        assert dagster.facts("gold.carrier_months", "2013-03-01")["incomplete"]
        assert dagster.run("build", "2013-03-09", "2013-03-10").success
        assert dagster.stale() == {"gold.carrier_months": ("2013-03-01",)}
        assert dagster.run("build_hourly", "2013-03-10-00:00", "2013-03-10-23:00").success
        assert len(dagster.statuses("gold.hourly_departures")) == 23
        checked = dagster.run("check_hourly", "2013-03-10-05:00", "2013-03-10-06:00")
        assert checked.success
        assert checked.get_asset_materialization_events() == []
        assert "gold/hourly_departures" in {
            each.asset_key.to_user_string() for each in checked.get_asset_check_evaluations()
        }
    assert flights.value("SELECT sum(flights) FROM gold.hourly_departures") == 908
