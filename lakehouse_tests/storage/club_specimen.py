"""A second tiny lake, with the kinds of record that `specimen.py` lacks. Run this to write it."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Producer

import lakehouse as lh
from lakehouse.operations.erasure.erase import erase
from lakehouse.storage.records import FORMAT_VERSION
from lakehouse_tests.lakes import Lake
from lakehouse_tests.sources.logs.clients import Topic
from lakehouse_tests.storage.specimen import keep

PROJECT = Path(__file__).with_name("club")
KEY, GONE, HEADER = "the club's key", "4242", "member,day,pence,note"


def declared(home, folder=PROJECT):
    lake = Lake(home, lh.load_project(folder))
    lake.configure(user="secretary", erasure_key=KEY)
    return lake


def write(home):
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics("taps", 10).brokers.values()
    os.environ.update(KAFKA=f"{broker.host}:{broker.port}", ROOMS=f"sqlite:///{home}/rooms.db")
    with closing(sqlite3.connect(home / "rooms.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE rooms AS SELECT 1 AS id")
    Topic("taps", producer).send({"id": 1, "member": 7}, {"id": 2, "member": GONE})

    earlier = shutil.copytree(PROJECT, home / "earlier", ignore=lambda *_: ["takings.yaml"])
    for path in earlier.glob("gold/takings*"):
        path.rename(path.with_name(path.name.replace("takings", "income")))
    lake = declared(home, earlier)
    rows = "7,2011-03-01,5,a", f"{GONE},2011-03-01,6,b", "7,2011-03-02,8,c"
    lake.land("visits/2011-03-02.csv", HEADER, *rows)
    lake.build()
    (lake := declared(home)).build()
    erase(lake.workspace, "member", [GONE], "asked", lambda *_: None)

    later = shutil.copytree(PROJECT, home / "later")
    (later / "gold" / "members.sql").write_text("SELECT DISTINCT member FROM silver.visits")
    declared(home, later).environment_of("members").build()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write(Path(folder))
        keep(folder, f"format_{FORMAT_VERSION}_club")
