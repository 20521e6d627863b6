"""Departures from New York in early 2013, by the hour and the month, with the weather.

The data is in data/nycflights13 of the repository. Point LAKEHOUSE_LANDING at it.
"""

import lakehouse as lh

from .gold import carrier_months, flight_weather, hourly_departures

project = lh.Project(
    [hourly_departures, carrier_months, flight_weather],
    name="flights",
    start="2013-01-01",
    end="2013-03-31",
    timezone="America/New_York",
)
