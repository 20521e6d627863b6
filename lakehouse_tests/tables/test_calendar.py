from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from lakehouse.orchestration.keys import partitions
from lakehouse.tables.calendar import Calendar
from lakehouse.tables.partitioning import GRAINS, key_of

LONDON = ZoneInfo("Europe/London")
NOW = datetime(2012, 6, 1, 23, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("day", "hours"), [("2011-03-26", 24), ("2011-03-27", 23), ("2011-10-30", 25)]
)
def test_a_day_has_the_hours_that_its_clocks_show(day, hours):
    day = date.fromisoformat(day)
    assert len(set(Calendar(day, day, LONDON, NOW).partitioning("hour").keys)) == hours


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        *(("Australia/Lord_Howe", day) for day in ("2011-04-03", "2011-10-02")),  # by half an hour
        *(("Pacific/Chatham", day) for day in ("2011-04-03", "2011-09-25")),  # at a quarter to
    ],
)
def test_every_moment_is_in_its_hour_when_clocks_change_within_one(zone, day):
    zone, day = ZoneInfo(zone), date.fromisoformat(day)
    hours = Calendar(day, day, zone, NOW).partitioning("hour")
    moments = [hours.starts[0] + timedelta(minutes=n) for n in range(0, 23 * 60, 5)]

    assert hours.starts[1:] == hours.ends[:-1]
    assert [key_of("hour", at, zone) for at in moments] == list(map(hours.nearest, moments))


def test_an_open_calendar_includes_today_in_its_own_zone():
    calendar = Calendar(date(2012, 5, 30), None, LONDON, NOW)
    assert str(calendar.partitioning("day").keys[-1]) == "2012-06-02"


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("zone", ["Europe/London", "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize("end", [None, date(2011, 11, 7), date(2012, 2, 2)])
def test_our_partitions_are_dagsters(grain, zone, end):
    now = datetime(2011, 12, 20, 12, 10, tzinfo=UTC)
    calendar = Calendar(date(2011, 10, 29), end, ZoneInfo(zone), now)
    ours = list(map(str, calendar.partitioning(grain).keys))
    assert partitions(grain, calendar).get_partition_keys(now) == ours
