"""Flights on their New York day, and each airport's weather over time."""

from datetime import date, datetime

import pandera.polars as pa

import lakehouse as lh

from . import bronze


class Flight(pa.DataFrameModel):
    day: date = pa.Field(description="The day of the scheduled departure in New York")
    carrier: str
    flight: int
    origin: str = pa.Field(isin=["EWR", "JFK", "LGA"])
    dest: str
    tailnum: str = pa.Field(nullable=True)
    scheduled_at: datetime
    departed_at: datetime = pa.Field(nullable=True)
    dep_time: int = pa.Field(ge=0, le=2400, nullable=True, description="HHMM; 2400 is midnight")
    dep_delay: int = pa.Field(nullable=True, metadata={"unit": "minutes"})
    arr_delay: int = pa.Field(nullable=True, metadata={"unit": "minutes"})
    distance: int = pa.Field(gt=0, metadata={"unit": "miles"})
    cancelled: bool


flights = lh.Table(
    "silver.flights",
    schema=Flight,
    key=["day", "carrier", "flight", "origin"],
    event_time="scheduled_at",
    inputs=[bronze.flights],
    sql="""
        SELECT
            make_date(year, month, f.day) AS day,
            carrier, flight, origin, dest, tailnum,
            make_timestamptz(year, month, f.day, sched_dep_time // 100, sched_dep_time % 100, 0)
                AS scheduled_at,
            -- dep_time has no date, and a delay can run past midnight.
            scheduled_at + to_minutes(dep_delay) AS departed_at,
            dep_time, dep_delay, arr_delay, distance,
            dep_time IS NULL AS cancelled
        FROM bronze.flights AS f
    """,
    contract=lh.Contract(owner="operations"),
)


class Weather(pa.DataFrameModel):
    origin: str
    time_hour: datetime = pa.Field(description="The start of the hour that the reading sums up")
    temp: float = pa.Field(nullable=True, metadata={"unit": "degrees Fahrenheit"})
    wind_speed: float = pa.Field(ge=0, le=200, nullable=True, metadata={"unit": "mph"})
    precip: float = pa.Field(ge=0, metadata={"unit": "inches"})
    visib: float = pa.Field(ge=0, metadata={"unit": "miles"})


# The files are an archive, so their arrival says nothing of when a reading was known.
# A reading takes in observations from across its hour, so it is known when that hour ends.
weather = lh.Table(
    "silver.weather",
    schema=Weather,
    key="origin",
    history=lh.History(changed_at="time_hour", known_at="reported_at"),
    inputs=[bronze.weather],
    sql="""
        SELECT
            origin, time_hour, temp, wind_speed, precip, visib,
            time_hour + INTERVAL 1 HOUR AS reported_at
        FROM bronze.weather
    """,
    contract=lh.Contract(owner="operations"),
)
