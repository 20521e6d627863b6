"""Every key in a landing bucket is read, or named."""

import pytest

from lakehouse_tests.lakes import BRONZE, HEADER, sale
from lakehouse_tests.sources.connectors.plain_bucket import plain_bucket

ONE_SALE = f"{HEADER}\n{sale(1, 1)}\n".encode()


@pytest.fixture
def objects(shop, monkeypatch):
    with plain_bucket(objects := {}) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        shop.configure(landing="s3://bucket/in")
        yield objects


def test_keys_with_odd_characters_are_read_and_folder_markers_are_not(shop, objects):
    stems = ["a b", "a+b", "a%20b", "100%", "a#b?", '[x]{y}*^|<>&"', "é☃", "a\\b", " a", "v1.0/a"]
    names = {f"{stem}.csv" for stem in stems}
    objects |= {f"in/sales/{name}": ONE_SALE for name in names}
    objects |= dict.fromkeys(["in/sales/", "in/sales/v1.0/", "in/sales/a b.csv/"], b"")

    result = shop.build(BRONZE)

    assert not result.notes
    assert set(shop.rows(f"SELECT _delivery FROM {BRONZE}")) == {(name,) for name in names}


@pytest.mark.parametrize("key", ["/a.csv", "x//a.csv", "./a.csv", "../a.csv", "a\tb.csv", "a.csv/"])
def test_a_key_that_cannot_be_read_is_named(shop, objects, key):
    objects[f"in/sales/{key}"] = ONE_SALE
    (outage,) = shop.build(BRONZE).outages
    assert f"in/sales/{repr(key)[1:-1]}" in str(outage)
    assert "Rename" in str(outage)


def test_a_doubled_slash_above_the_folder_is_named(shop, objects):
    objects |= {"in//sales/a.csv": ONE_SALE, "in/sales/b.csv": ONE_SALE}
    assert '"in//"' in shop.build(BRONZE).notes[0]
    assert shop.value(f"SELECT count(*) FROM {BRONZE}") == 1
