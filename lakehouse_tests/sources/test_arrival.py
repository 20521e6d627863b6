import os
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

import lakehouse as lh
from lakehouse.errors import DeclarationError
from lakehouse.sources.arrival import arrival_time, tie_breaker
from lakehouse_tests.lakes import sale


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [
        ("2011-03-05.csv", None, "2011-03-05T23:59:59.999999Z"),
        ("2011-06-05-fix.csv.gz", None, "2011-06-05T22:59:59.999999Z"),
        ("2011-03-05T1430.csv", None, "2011-03-05T14:30Z"),
        ("2011-03-05T14:30:10+0200.csv", None, "2011-03-05T12:30:10Z"),
        ("2011-10-30T0130.csv", None, "2011-10-30T00:30Z"),
        ("day=2011-03-05/part-0.csv", None, "2011-03-05T23:59:59.999999Z"),
        ("export_05032011.csv", "export_%d%m%Y", "2011-03-05T23:59:59.999999Z"),
        ("2011/03/sales.csv", "%Y/%m/", "2011-03-31T22:59:59.999999Z"),
        ("sales_2011.csv", "sales_%Y", "2011-12-31T23:59:59.999999Z"),
        ("2011-02-30.csv", None, None),
        ("sales.csv", None, None),
    ],
)
def test_arrival_is_the_time_in_the_name(name, pattern, expected):
    found = arrival_time(name, pattern, ZoneInfo("Europe/London"))
    assert found == (expected and datetime.fromisoformat(expected))


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        ("%Y/%m/export_%Y%m%d", "has %Y twice"),
        ("export_%m%d", "has %m and no %Y"),
        ("%Y%m%d_%M", "has %M and no %H"),
        ("%F", "some of the codes %Y"),
        ("%Y-W%W", "some of the codes %Y"),
        ("YYYYMMDD", "some of the codes %Y"),
    ],
)
def test_a_pattern_that_can_give_no_time_is_refused(pattern, says):
    with pytest.raises(DeclarationError, match=says):
        lh.Source("bronze.sales", columns={"id": int}, arrival=pattern)


def test_ties_go_by_natural_order_without_the_extension():
    names = ["x-05.csv.gz", "x-05-9.csv", "x-05-10.csv", "x-05-fix.csv"]
    assert sorted(set(names), key=tie_breaker) == names


def test_an_undated_file_keeps_the_time_that_it_had_when_first_seen(shop):
    path = shop.deliver("sales.csv", sale(1, 1))
    os.utime(path, (0, datetime.fromisoformat("2011-03-04T12:00Z").timestamp()))
    shop.build()
    shop.deliver("sales.csv", sale(1, 1, "2"))
    shop.build()

    assert shop.rows("SELECT partition, revision FROM meta.deliveries ORDER BY 2") == [
        ("2011-03-04", 1),
        ("2011-03-04", 2),
    ]


def test_hidden_and_temporary_files_are_ignored(shop):
    for name in (
        ".a.csv",
        "~$a.xlsx",
        "a.csv.tmp",
        "a.csv.part",
        "_SUCCESS",
        ".git/a.csv",
        "a.csv~",
    ):
        shop.deliver(name, sale(1, 1))
    assert shop.build().passed
    assert shop.rows("FROM meta.deliveries") == []


def test_an_edit_that_keeps_size_and_modification_time_is_seen(shop):
    path = shop.deliver(1, sale(1, 1, "1"))
    before = path.stat()
    shop.plan()  # time enough for the file's stamp to be trusted
    shop.build()
    shop.deliver(1, sale(1, 1, "2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    shop.build()

    assert shop.revenue() == {1: 2}
