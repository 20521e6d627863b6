"""Names, headers, lines that are not rows, and the advice given where a file is ambiguous."""

import ast
import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import lakehouse as lh
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse_tests.sources.reading import parquet, read, workbook

COLUMNS = {"item": str, "day": date, "amount": int}
ROWS = [("nut", date(2026, 3, 1), 10), ("bolt", date(2026, 3, 1), 5), ("pin", date(2026, 3, 2), 7)]
HEAD = "item,day,amount\n"
NUT, BOLT, PIN = (",".join(map(str, row)) + "\n" for row in ROWS)
BODY = NUT + BOLT + PIN
SHEET = [list(COLUMNS), *map(list, ROWS)]

REPORTS = {
    "titles.csv": (f"Stock\nRun by,Zoe,Page 1\nFrom,2026-03-01\n{HEAD}{BODY}", {"title": 3}),
    "summary.csv": (f"item,total\nnut,10\n\n{HEAD}{BODY}", {"title": 2}),
    "end.csv": (f"{HEAD}{BODY}--- END ---\n", {"footer": 1}),
    "psql.csv": (f"{HEAD}{BODY}(3 rows)\n", {"footer": 1}),
    "remarks.csv": (
        f"{HEAD}{BODY}\nSource: stores,,\nThank you for your business\n",
        {"footer": 2},
    ),
    "summary below.csv": (f"{HEAD}{BODY}\nSummary\nnut,2026-03-01,10\n", {"footer": 2}),
    "trailer.csv": (f"{HEAD}{BODY}TRAILER,,3\n", {"total": 1}),
    "total.csv": (f"{HEAD}{BODY}Grand total:,,22\nEnd of report\n", {"total": 1, "footer": 1}),
    "total first.csv": (f"{HEAD}Total,,22\n{BODY}", {"total": 1}),
    "total as a day.csv": (f"{HEAD}{BODY},Summe,7\n", {"total": 1}),
    "bare total.csv": (f"{HEAD}{BODY},,22\n", {"total": 1}),
    "subtotals.csv": (
        f"{HEAD}{NUT}{BOLT}Sunday Total,,15\n{PIN}Monday Total,,7\nTotal,,22\n",
        {"total": 3},
    ),
    "pages.csv": (f"{HEAD}{NUT}{HEAD}{BOLT}{PIN}", {"header": 1}),
    "printed.csv": (
        f"Stock,,\n{HEAD}{NUT}Page 1 of 2,,\nStock,,\n{HEAD}{BOLT}{PIN}Page 2 of 2,,\n",
        {"title": 4, "header": 1},
    ),
    "report.xlsx": (
        workbook(data=[["Stock"], *SHEET, ["Total", None, 22], [], ["Prices may have changed"]]),
        {"title": 1, "total": 1, "footer": 1},
    ),
}


@pytest.mark.parametrize("name", REPORTS)
def test_lines_that_are_not_rows_are_left_out_and_counted(name):
    found = read(name, REPORTS[name][0], COLUMNS)
    assert (found.rows, found.problems, found.reading.skipped) == (ROWS, {}, REPORTS[name][1])


@pytest.mark.parametrize(
    "last",
    [
        "Total,2026-03-02,9",
        "Total Care,2026-03-02,1",
        "blue washer,,",
        "blue wash",
        "cog,2026-0",
        "cog,soon,x",
    ],
)
def test_a_last_row_that_may_be_data_is_kept_or_quarantined(last):
    found = read("a.csv", HEAD + BODY + last, COLUMNS)
    assert (len(found.rows) + len(found.problems), found.reading.skipped) == (4, {})


MONEY = {"item": str, "amount": pl.Decimal(9, 3)}
# The file, its columns, and the rows that each setting in the advice gives.
AMBIGUOUS = {
    "no header.csv": (BODY, COLUMNS, {"header_rows=0": ROWS}),
    "no header.xlsx": (workbook(data=SHEET[1:]), COLUMNS, {"header_rows=0": ROWS}),
    "two tables.csv": (
        f"{HEAD}{PIN}\nday,n,item,amount\n2026-03-01,1,nut,10\n",
        COLUMNS,
        {"skip_top=3": ROWS[:1], "skip_end=2": ROWS[2:]},
    ),
    "another table.csv": (f"{HEAD}{BODY}\nshop,opened,staff\n{NUT}", COLUMNS, {"skip_end=2": ROWS}),
    "wrong total.csv": (
        f"{HEAD}{BODY}Total,,99\n",
        COLUMNS,
        {"totals='skip'": ROWS, "totals='keep'": [*ROWS, ("Total", None, 99)]},
    ),
    "total as a row.csv": (
        f"{HEAD}{NUT}{BOLT}Total,2026-03-01,15\n{PIN}",
        COLUMNS,
        {"totals='skip'": ROWS},
    ),
    "inches.csv": (
        'item,amount\n"nut,1\nbolt 7",2\n',
        MONEY,
        {"quote=''": [('"nut', 1), ('bolt 7"', 2)], "quote='\"'": [("nut,1\nbolt 7", 2)]},
    ),
    "orders.json": (
        json.dumps({"item": "box", "amount": 3, "lines": [{"item": "nut", "amount": 1}]}),
        MONEY,
        {"records=": None},
    ),
    "french.csv": (
        "day\n1 mars 2026\n2 févr. 2026\n3 août 2026\n",
        {"day": date},
        {"language='fr'": [(date(2026, 3, 1),), (date(2026, 2, 2),), (date(2026, 8, 3),)]},
    ),
}


def message(name, content, columns):
    try:
        return read(name, content, columns).fault
    except UnreadableError as error:
        return str(error)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_advice_on_an_ambiguous_file_works(name):
    content, columns, outcomes = AMBIGUOUS[name]
    advice = message(name, content, columns)
    for setting, rows in outcomes.items():
        assert setting in advice
        key, value = setting.split("=", 1)
        if value:
            found = read(name, content, columns, **{key: ast.literal_eval(value)})
            assert (found.rows, found.problems) == (rows, {})


def test_each_place_that_the_advice_names_for_records_can_be_set():
    content = AMBIGUOUS["orders.json"][0]
    places = re.findall("'(.*?)'", message("a.json", content, MONEY))
    assert [read("a.json", content, MONEY, records=p).rows for p in places] == [
        [("box", 3)],
        [("nut", 1)],
    ]


@pytest.mark.parametrize(
    ("content", "settings", "item"),
    [
        ('item,amount\n"a \\"b\\" C:\\d",1\n', {}, 'a "b" C:\\d'),
        ('item,amount\n"C:\\",1\n', {}, "C:\\"),
        ("item,amount\na\\,b,1\n", {"escape": "\\"}, "a,b"),
        ("item,amount\n'a,''b',1\n", {"quote": "'"}, "a,'b"),
        ("item,amount\n,GBP\nnut,1\n", {"header_rows": 2}, "nut"),
        ("x\n" * 150 + "item,amount\nnut,1\nnut,2\n\n", {"skip_top": 150, "skip_end": 1}, "nut"),
        ('item,amount\r"a\rb",1\r', {}, "a\rb"),
    ],
)
def test_each_part_of_a_dialect(content, settings, item):
    found = read("a.csv", content, MONEY, **settings)
    assert (found.rows, found.problems) == ([(item, 1)], {})


def test_an_address_of_several_lines_is_one_cell():
    found = read("a.csv", 'name,at\nZoe,"1 High St\nLeeds, UK"\n', {"name": str, "at": str})
    assert found.rows == [("Zoe", "1 High St\nLeeds, UK")]


def test_a_merged_header_names_the_columns_below_it():
    sheet = [
        ["Item", "Plan", None, "Real", None],
        [None, "n", "Sum", "n", "Sum"],
        ["nut", 1, 2, 3, 4],
    ]
    columns = {"item": str, "plan_sum": int, "real_n": int}
    assert read("a.xlsx", workbook(data=sheet), columns).rows == [("nut", 2, 3)]


RECORD = {"ID": 1, "_id": 2, "id": 3, "a.b": 4, "a": {"b": 5}, "a_b": 6, "*": 7, "^i.*$": 8}


@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.csv"])
def test_names_that_are_alike_coexist(name):
    flat = {key: 5 if key == "a" else value for key, value in RECORD.items()}
    contents = {
        "a.json": json.dumps([RECORD]),
        "a.parquet": parquet(pl.DataFrame([RECORD])),
        "a.csv": pl.DataFrame([flat]).write_csv(),
    }
    columns = dict.fromkeys(["id", "a.b", "a_b", "*", "^i.*$"], int)
    found = read(name, contents[name], columns | {"upper": lh.Column(int, aliases="ID")})

    assert found.rows == [(3, 4, 6, 7, 8, 1)]
    assert {"2", "5"} <= set(found.bronze.row(0))


def test_an_exact_key_in_a_later_record_wins():
    assert read("a.jsonl", '{"_id": 1}\n{"id": 2}\n', {"id": int}).rows == [(None,), (2,)]


def test_two_loose_matches_need_an_alias():
    content = "Item No,ITEM-NO\n1,2\n"
    assert "aliases=" in message("a.csv", content, {"item_no": int})
    assert read("a.csv", content, {"item_no": lh.Column(int, aliases="ITEM-NO")}).rows == [(2,)]


def test_a_repeated_name_is_declared_by_its_position():
    content = "n,n\n1,2\n"
    assert "'n (2)'" in message("a.csv", content, {"n": int})
    assert read("a.csv", content, {"n": int, "n (2)": int}).rows == [(1, 2)]


def column_of(declared, *cells, **settings):
    content = "".join(f"{cell}\n" for cell in ("v", *cells))
    found = read("a.csv", content, {"v": declared}, separator="|", **settings)
    return [value for (value,) in found.rows], list(found.problems.values())


def test_currency_signs_are_read_and_others_than_the_declared_are_quarantined():
    cells = ["$1,200.50", "-$7", "($7)", "$-7", "7 USD", "7", "€7", "ABC7"]
    values, problems = column_of(lh.Column(pl.Decimal(9, 2), currency=["$", "USD"]), *cells)
    assert values == [Decimal("1200.50"), -7, -7, -7, 7, 7]
    assert problems == ["v: is not in $", "v: is not a number"]


@pytest.mark.parametrize(("percent", "expected"), [("fraction", "0.125"), ("number", "12.5")])
def test_a_percentage_is_read_as_declared(percent, expected):
    assert "percent=" in column_of(pl.Decimal(9, 3), "12.5%")[1][0]
    assert column_of(lh.Column(pl.Decimal(9, 3), percent=percent), "12.5 %")[0] == [
        Decimal(expected)
    ]


@pytest.mark.parametrize(
    ("form", "text", "hour"),
    [
        ("%F %H:%M %Z", "2026-07-01 10:00 UTC", 10),
        ("%F %H:%M %Z", "2026-07-01 10:00 BST", 9),
        ("%F %H:%M %Z", "2026-07-01 10:00 Asia/Tokyo", 1),
        ("%F %H:%M %Z", "2026-07-01 10:00 CST", None),
        ("%a %b %d %H:%M %Z %Y", "Wed Jul 01 10:00 UTC 2026", 10),
        ("%FT%H:%MZ", "2026-07-01T10:00Z", 10),
        ("%F %H:%M UTC", "2026-07-01 10:00 UTC", 10),
        ("%F %H:%M+02:00", "2026-07-01 10:00+02:00", 8),
        ("%s", "1782900000", 10),
        (None, "1782900000", 10),
        (None, "2026070110", 9),
        (None, "20260701100000000", 9),
        (None, "2607011000", None),
    ],
)
def test_a_zone_is_honoured_or_refused_and_an_epoch_comes_last(form, text, hour):
    values, _ = column_of(lh.Column(datetime, format=form), text)
    assert values == ([] if hour is None else [datetime(2026, 7, 1, hour, tzinfo=UTC)])
