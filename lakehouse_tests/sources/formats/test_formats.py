"""An ordinary file gives the same rows as a clean one. Any other says what is wrong with it."""

import gzip
import io
import json
import sys
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse as lh
from lakehouse.sources.formats import unpacking
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse_tests.sources.reading import gzipped, parquet, read, workbook, zipped, zstd

COLUMNS = {"item_id": str, "name": lh.Column(str, aliases=["Label", "item.name"]), "n": int}
ROWS = [("007", "Café, €5", 1), ("8", '7" pie', 2)]
CSV = 'item_id,name,n\n007,"Café, €5",1\n8,"7"" pie",2\n'
TABS = 'item_id\tname\tn\n007\tCafé, €5\t1\n8\t7" pie\t2\n'
HEAD, FIRST, SECOND = CSV.splitlines(keepends=True)
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
NESTED = [{"item": {"id": id_, "name": name}, "n": n} for id_, name, n in ROWS]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
SHEET = [list(COLUMNS), *ROWS]

ORDINARY = {
    "plain.csv": CSV,
    "capitals.CSV": CSV,
    "tabs.tsv": TABS,
    "tabs.txt": TABS,
    "semicolons.csv": TABS.replace("\t", ";"),
    "pipes.txt": TABS.replace("\t", "|"),
    "tildes.csv": TABS.replace("\t", "~"),
    "broken bars.csv": TABS.replace("\t", "¦"),
    "sep line.csv": "sep=^\r\n" + TABS.replace("\t", "^"),
    "marked.csv": CSV.encode("utf-8-sig"),
    "utf-16.txt": TABS.encode("utf-16"),
    "utf-16 unmarked.csv": CSV.encode("utf-16-be"),
    "windows.csv": CSV.encode("cp1252"),
    "decomposed.csv": CSV.replace("é", "e\u0301").replace(", ", ",\u00a0"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "unended.csv": CSV.strip(),
    "titles.csv": f"Stock list\nExported,today\n\n{CSV}",
    "empty rows.csv": f"{HEAD}\n{FIRST}   \n,,\n{SECOND}\n\n",
    "bare separators.csv": f"{CSV},,\n",
    "joined.csv": f"{HEAD}{FIRST}\ufeff{HEAD}{SECOND}",
    "padded.csv": ' Item ID , NAME , n \n007, "Café, €5" , 1\n 8 , "7"" pie", 2\n',
    "reordered.csv": 'n,Label,ItemId\n1,"Café, €5",007\n2,"7"" pie",8\n',
    "index.csv": f",{HEAD}0,{FIRST}1,{SECOND}",
    "trailing separator.csv": CSV.replace("\n", ",\n"),
    "trailing separator in rows.csv": HEAD + (FIRST + SECOND).replace("\n", ",\n"),
    "packed.csv.gz": gzipped(CSV),
    "packed twice over.CSV.GZ": gzipped(HEAD + FIRST) + gzipped(SECOND),
    "packed.csv.zst": zstd(CSV),
    "packed.zip": zipped(**{"a/sales.csv": CSV, "__MACOSX/a/._sales.csv": "x"}),
    "parts.zip": zipped(**{"10.csv": HEAD + SECOND, "9.csv": HEAD + FIRST, "README.txt": "Hello"}),
    "dotted.zip": zipped(**{"./_export/sales.csv": CSV}),
    "two-line name.csv": CSV.replace("item_id", '"item\nid"'),
    "lines.jsonl": LINES,
    "lines.ndjson.gz": gzipped(f"\n{LINES}\n"),
    "lines.json": LINES,
    "array.json": json.dumps(RECORDS, indent=2),
    "array.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"meta": {"tags": ["a"]}, "data": {"items": NESTED}}).encode(
        "utf-16"
    ),
    "table.parquet": parquet(pl.DataFrame(RECORDS)),
    "nested.parquet.gz": gzip.compress(parquet(pl.DataFrame(NESTED))),
    "book.xlsx": workbook(data=SHEET),
    "busy.XLSX": workbook(
        notes=[["Hello"]], data=[["Title"], [], *([None, *row] for row in SHEET)]
    ),
    "book.zip": zipped(**{"book.xlsx": workbook(data=SHEET)}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_same_rows(name):
    found = read(name, ORDINARY[name], COLUMNS)
    assert (found.rows, found.problems, found.fault) == (ROWS, {}, "")
    assert len(set(found.lines)) == 2


def named(*names):
    return "name,n\n" + "".join(f"{name},1\n" for name in names)


def names_in(content, file="a.csv", **settings):
    found = read(file, content, {"name": str, "n": int}, **settings)
    assert found.problems == {}
    return [name for name, _ in found.rows]


def after_8_mib(ending, short_by=0):
    """A file in which `ending` starts this many bytes before the end of the first block."""
    return named(*["x" * 4000] * 2095).encode().ljust(2**23 - short_by, b"x") + ending


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_is_read_with_or_without_a_byte_order_mark(encoding, mark):
    names = ["Café £5", "東京", "Москва", "😀"]
    records = json.dumps([{"name": name, "n": 1} for name in names], ensure_ascii=False)
    assert names_in(f"{mark}{named(*names)}".encode(encoding)) == names
    assert names_in(f"{mark}\n{named('a')}".encode(encoding)) == ["a"]
    assert names_in(f"{mark}{records}".encode(encoding), "a.json") == names
    assert read("a.csv", f"{mark}n\n1".encode(encoding), {"n": int}).rows == [(1,)]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("column", "value"),
    [("name", "山田太郎"), ("名前", "abcdef"), ("上,n", "abcdef")],
    ids=["also valid UTF-8", "no ASCII in the header", "a newline byte in a letter"],
)
def test_utf16_with_no_byte_order_mark_is_read_whatever_its_letters(encoding, column, value):
    content = f"{column}\n{value}\n".encode(encoding)
    assert read("a.csv", content, {column: str}, separator=";").rows == [(value,)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("width", range(4, 9))
def test_cells_padded_with_nul_are_not_taken_for_utf16(encoding, width):
    names = [name.ljust(width, "\0") for name in ("Café", "a")] * 20
    assert names_in(named(*names).encode(encoding)) == names


@pytest.mark.parametrize(
    "name",
    ["£5", "5 £", "€", "é", "Müller", "it\u2019s", "“big”", "ação", "Þórður", "££££", "…”—“"],
)
def test_a_tiny_windows_1252_file_is_read(name):
    record = json.dumps({"name": name, "n": 1}, ensure_ascii=False)
    assert names_in(named(name).encode("cp1252")) == [name]
    assert names_in(f"n,name\n1,{name}".encode("cp1252")) == [name]
    assert names_in(record.encode("cp1252"), "a.jsonl") == [name]


def test_windows_1252_is_read_when_its_first_accent_is_megabytes_in():
    assert names_in(after_8_mib(b",1\nCaf\xe9,1\n"))[-1] == "Café"


def test_utf8_is_read_when_a_block_ends_inside_its_first_character():
    assert names_in(after_8_mib("😀,1\n".encode(), short_by=2))[-1].endswith("x😀")


@pytest.mark.parametrize("bad", [b"caf\xe9", b"\xff", b"\x81", "東".encode()[:2]])
def test_invalid_bytes_in_utf8_cost_only_their_row(bad):
    found = read("a.csv", named("Café", "東京").encode() + bad + b",1\n", {"name": str, "n": int})
    assert found.rows == [("Café", 1), ("東京", 1)]
    assert found.problems == {4: "row: has bytes that are not UTF-8"}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Москва", "cp1251"),
        ("Анна", "cp1251"),
        ("Москва", "koi8-r"),
        ("Αθήνα", "cp1253"),
        ("東京都", "shift_jis"),
        ("すし", "shift_jis"),
        ("上海", "gbk"),
        ("서울", "cp949"),
    ],
)
def test_another_script_in_a_legacy_encoding_is_refused_until_that_is_declared(name, encoding):
    content = named(name).encode(encoding)
    with pytest.raises(UnreadableError, match="Set encoding="):
        names_in(content)
    assert names_in(content, encoding=encoding) == [name]


def test_another_script_is_refused_even_after_megabytes_that_pass_for_windows_1252():
    content = after_8_mib(",1\nМосква,1\n".encode("cp1251")).replace(b"xxx", b"\xabx\xbb", 1)  # noqa: RUF001
    with pytest.raises(UnreadableError, match="Set encoding="):
        names_in(content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_overrides_the_declared_encoding(encoding):
    assert names_in(named("Café").encode(encoding), encoding="cp1251") == ["Café"]


@pytest.mark.parametrize("content", [named("a"), named("é"), "\ufeff" + named("é")])
def test_ascii_and_utf8_are_read_without_loading_the_detector(monkeypatch, content):
    monkeypatch.setitem(sys.modules, "chardet", None)
    assert len(names_in(content)) == 1


def test_an_empty_line_counts_as_a_line():
    assert read("a.csv", "id\n1\n\n\n2\n", {"id": int}).lines == [2, 5]


@pytest.mark.parametrize(
    ("name", "content", "message", "setting"),
    [
        (
            "a.csv",
            CSV.replace("Café, €5", "Кофе").encode("cp1251"),
            "Set encoding=",
            {"encoding": "cp1251"},
        ),
        ("a.dat", CSV, "set format=", {"format": "csv"}),
        (
            "a.json",
            json.dumps({"new": RECORDS, "old": RECORDS}),
            "'new' or 'old'. Set records=",
            {"records": "new"},
        ),
        ("a.xlsx", workbook(May=SHEET, June=SHEET), "Set sheet=", {"sheet": "June"}),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(name, content, message, setting):
    with pytest.raises(UnreadableError, match=message):
        read(name, content, COLUMNS)
    assert read(name, content, COLUMNS, **setting).rows[1] == ROWS[1]


DAMAGED = {
    "cut.csv.gz": (gzipped(CSV)[:-6], "truncated"),
    "cut.csv.zst": (zstd(CSV)[:-6], "truncated"),
    "cut.zip": (ORDINARY["packed.zip"][:-30], "truncated"),
    "cut.xlsx": (ORDINARY["book.xlsx"][:900], "truncated"),
    "cut.parquet": (ORDINARY["table.parquet"][:-9], "truncated"),
    "cut.json": (json.dumps(RECORDS)[:-1], "truncated"),
    "cut utf-16.csv": (CSV.encode("utf-16")[:-1], "truncated"),
    "noise.csv": (bytes(range(128)) * 9, "none of the declared columns"),
    "noise.jsonl": ("<html>\n</html>\n", "no JSON object"),
    "other.csv": ("a,b\n1,2\n", "none of the declared columns"),
    "error.json": ('{"error": "rate limit"}', "none of the declared columns"),
    "twice.csv": ("item_id,name,n,n\n1,a,2,3\n", "two columns named 'n'"),
    "open header.csv": ('item_id,n,"name\n1,2,a\n2,3,b\n', "never closed"),
    "reshuffled.csv": (f"{CSV}n,name,item_id\n1,a,2\n", "a second header"),
    "two levels.json": (json.dumps({**RECORDS[0], "items": RECORDS}), "Set records="),
    "offset.zip": (ORDINARY["packed.zip"][:-4] + b"\xa2" + ORDINARY["packed.zip"][-3:], "corrupt"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(99), "Save it as plain .xlsx"),
    "long.csv": (HEAD + "x" * (17 << 20), "limit of 16 MiB"),
    "long.json": (f'[{{"name": "{"x" * (18 << 20)}"}}]', "limit of 16 MiB"),
    "wide.csv": (HEAD.strip() + ",x" * 2000 + "\n", "limit of 2,000 columns"),
    "wide.jsonl": (
        "".join(f'{{"n": 1, "k{n}": 1}}\n' for n in range(2001)),
        "limit of 2,000 columns",
    ),
    "deep.jsonl": ('{"n": 1, "a": ' + "[" * 100_000 + "]" * 100_000 + "}", "limit of 64 levels"),
    "deep.json": ("[" * 100_000, "limit of 64 levels"),
    "bomb.csv.zst": (zstd(HEAD + ("1," + "a" * 1000 + ",1\n") * 80_000), "limit of 250 times"),
    "bomb.zip": (zipped(**{"a.csv": "\n" * (70 << 20)}), "limit of 250 times"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_or_oversized_file_is_refused_with_its_reason(name):
    content, reason = DAMAGED[name]
    with pytest.raises(UnreadableError, match=reason):
        read(name, content, COLUMNS)


EMPTY = {
    **dict.fromkeys(["a.csv", "a.csv.gz", "a.jsonl", "a.json", "a.xlsx", "a.parquet"], ""),
    "header.csv": HEAD,
    "blank.csv": "\ufeff\r\n\r\n",
    "header.xlsx": workbook(data=SHEET[:1]),
    "list.json": "[]",
    "wrapped.json": '{"data": []}',
    "lists.json": '{"data": [], "errors": []}',
    "none.parquet": parquet(pl.DataFrame(RECORDS).clear()),
}


@pytest.mark.parametrize("name", EMPTY)
def test_an_empty_or_header_only_file_is_an_empty_delivery(name):
    assert read(name, EMPTY[name], COLUMNS).bronze.is_empty()


@pytest.mark.parametrize("block", [64, unpacking.BLOCK])
@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"9,short", "row: has 2 cells, not 3"),
        (b"9,too,many,1", "row: has 4 cells, not 3"),
        (b'9,"never closed,1', "row: has a stray quote. See quote= and escape="),
        (b'9,"12" pie",1', "row: has a stray quote. See quote= and escape="),
        (b"9,caf\xe9,1", "row: has bytes that are not UTF-8"),
        (b"9,fine,1.9", "n: is not a whole number"),
    ],
)
def test_a_bad_row_deep_in_a_file_has_its_line_and_costs_no_neighbour(
    monkeypatch, block, bad, problem
):
    monkeypatch.setattr(unpacking, "BLOCK", block)
    good = (FIRST + '5,"two\r\nlines",5\n\n').encode() * 50

    found = read("a.csv", HEAD.encode() + good + bad + b"\n" + good, COLUMNS)

    assert found.problems == {202: problem}
    assert found.rows == [ROWS[0], ("5", "two\r\nlines", 5)] * 100
    assert found.lines[-2:] == [399, 400]


def test_a_bad_json_line_costs_no_neighbour_and_a_late_key_is_kept():
    bad = ['{"n": 1', "[1]", '{"n": 1, "n": 2}', '{"n": 1, "name": "\\ud800"}']
    found = read(
        "a.jsonl", LINES + "\n".join(bad) + '\n{"n": 3, "extra": {"tags": [1.50]}}', COLUMNS
    )

    assert (found.lines, list(found.problems)) == ([1, 2, 7], [3, 4, 5, 6])
    assert found.bronze["_text"][2] == '{"n": 1'
    assert found.bronze["extra.tags"].to_list() == [None] * 6 + ["[1.50]"]


def test_data_above_the_header_is_not_taken_for_a_title():
    assert read("a.csv", FIRST + CSV, COLUMNS).problems == {1: "row: is above the header"}


def test_a_folder_gives_a_declared_column_that_its_files_lack():
    found = read("n=4/part-0.parquet", parquet(pl.DataFrame(RECORDS).drop("n")), COLUMNS)
    assert [n for *_, n in found.rows] == [4, 4]


def test_a_workbooks_errors_and_sums_are_what_excel_shows():
    found = read(
        "a.xlsx", workbook(s=[["x"], [0.1 + 0.2], ["#DIV/0!"], [1e-3]]), {"x": pl.Decimal(9, 3)}
    )
    assert ([str(x) for (x,) in found.rows], found.problems) == (
        ["0.300", "0.001"],
        {3: "x: is not a number"},
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xlsx", workbook(s=[["x"], [1.234], ["2,5"]])),
        ("a.jsonl", '{"x": 1.234}\n{"x": "2,5"}'),
        ("a.json", '[{"x": 1.234}, {"x": 2.5}]'),
        ("a.parquet", parquet(pl.DataFrame({"x": [1.234, 2.5]}))),
    ],
    ids=lambda value: str(value)[:9] if isinstance(value, str) else "",
)
def test_a_declared_decimal_comma_leaves_typed_numbers_alone(name, content):
    assert read(name, content, {"x": float}, decimal=",").rows == [(1.234,), (2.5,)]


def test_what_cannot_be_a_value_costs_only_its_row():
    document = read(
        "a.json", '[{"x": NaN, "y": "a NaN"}, {"x": 1, "y": "a NaN"}]', {"x": float, "y": str}
    )
    assert (document.rows, list(document.problems)) == ([(1, "a NaN")], [1])
    sheet = read("a.xlsx", workbook(s=[["x", "y"], ["=1+1", 1], ["a", "=2+2"]]), {"x": str})
    assert (sheet.rows, "a formula with no value" in sheet.problems[2]) == ([("a",)], True)
    assert list(read("a.csv", "1,2\nx,y\n5,6\n", {"x": int, "y": int}).problems) == [1]
    assert read("a.csv", b"\xef\xbb\xbfn\xb0,x\n1,2\n", {"x": int}).rows == [(2,)]


def test_parquets_older_and_rarer_types():
    far, near = datetime(9999, 1, 1, tzinfo=UTC), datetime(2011, 1, 1, tzinfo=UTC)
    columns = {
        "x": pa.array([far], pa.timestamp("us", "UTC")),
        "wide": pa.array([5], pa.decimal256(50, 0)),
    }
    pq.write_table(
        pa.table(columns),
        old := io.BytesIO(),
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    pq.write_table(
        pa.table({"x": pa.array([near], pa.timestamp("us", "+05:30"))}), new := io.BytesIO()
    )

    assert read("a.parquet", old.getvalue(), {"x": datetime, "wide": int}).rows == [(far, 5)]
    assert read("a.parquet", new.getvalue(), {"x": datetime}).rows == [(near,)]
