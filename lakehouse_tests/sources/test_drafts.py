"""A drafted project builds as it stands, and keeps every row."""

import json
import runpy
from datetime import date
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa

import lakehouse as lh
from lakehouse.reporting.drafts.python import draft_project
from lakehouse.reporting.file_profile import profile_file
from lakehouse_tests.lakes import Lake
from lakehouse_tests.orders import SOURCE
from lakehouse_tests.sources.formats import test_dialects, test_formats, test_typed_values
from lakehouse_tests.sources.reading import parquet

EVERY_TYPE = {
    f"c{n}": test_typed_values.padded(values, kind)
    for n, (kind, _, values) in enumerate(test_typed_values.TYPES)
}
# Each file, with the rows that it has.
FILES = {
    **{name: (content, 2) for name, content in test_formats.ORDINARY.items()},
    **{name: (content, 3) for name, (content, _) in test_dialects.REPORTS.items()},
    **{
        name: (test_dialects.AMBIGUOUS[name][0], rows)
        for name, rows in {
            "no header.csv": 3,
            "no header.xlsx": 3,
            "wrong total.csv": 4,
            "inches.csv": 2,
            "total as a row.csv": 4,
            "another table.csv": 5,
            "orders.json": 1,
            "french.csv": 3,
        }.items()
    },
    "every type.parquet": (test_typed_values.written(pa.table(EVERY_TYPE)), 6),
    "alike.json": (json.dumps([test_dialects.RECORD]), 1),
    "alike.parquet": (parquet(pl.DataFrame([test_dialects.RECORD])), 1),
    "twice.csv": ("n,N,n,_n,\n1,2,3,4,5\n", 1),
    "sometimes null.jsonl": ('{"a": {"b": 1}}\n{"a": null}\n{"a": {}}\n', 3),
    "one stray.csv": ("day,n\n" + "2026-03-01,1\n" * 200 + ",x\n", 201),
    "statement.csv": ("Konto:;Giro\nVon:;Mai\nBis:;Juni\nBank:;N\n\nText;Art;n\nMiete;a;5\n", 1),
    "feed.psv": ("HDR|20260301|SALES\nid|name|n\n1|a|5\n2|b|6\nTRL|2\n", 2),
    "page.json": (json.dumps({"page": 1, "of": 1, "data": [{"id": n} for n in range(3)]}), 3),
    "sometimes an object.jsonl": ('{"n": {"long": "5"}}\n{"n": 7}\n', 2),
    "years.csv": ("land,2024,2025\nPeru,1,2\n", 1),
    "currencies.csv": ("price\n$1\n€2\n", 2),
}


def test_every_draft_builds_and_keeps_every_row(tmp_path):
    lake, tables, expected = Lake.of(tmp_path, [SOURCE]), [], {}
    for number, (name, (content, rows)) in enumerate(FILES.items()):
        table = "t" + "".join(chr(ord("a") + int(digit)) for digit in str(number))
        file = f"{table}/{table}.{name.partition('.')[2]}"
        path = lake.land(file, content if isinstance(content, bytes) else content.encode())
        draft = draft_project(profile_file(path, ZoneInfo("UTC")), path, "UTC", date(2026, 3, 1))
        (tmp_path / "draft.py").write_text(draft)
        tables.append(runpy.run_path(tmp_path / "draft.py")["table"])
        expected[name] = rows
    lake.use(lh.Project(tables, start="2026-03-01", end="2026-03-02", timezone="UTC"))
    result = lake.build()

    assert dict(zip(FILES, (result.rows.get(t.name) for t in tables), strict=True)) == expected
    assert (result.problems, result.quarantined) == ([], {})
