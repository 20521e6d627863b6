"""Small files that are parsed in one go, each of which must come out as it would alone."""

import csv

import pytest

import lakehouse as lh
from lakehouse.sources.formats import blocks, spool, unpacking
from lakehouse.sources.formats.limits import UnreadableError
from lakehouse.sources.formats.naming import Names
from lakehouse.sources.formats.reader import read_delivery
from lakehouse.sources.formats.rows import Reading

SOURCE = lh.Source("bronze.t", columns={"item": str, "count": int, "price": float})
HEADER = "item,count,price\n"
PLAIN = HEADER + 'cup,1,2.50\n"pot, large",2,4.25\n'
OTHERS = {
    "no rows": HEADER,
    "no last line end": HEADER + "jug,3,1.5",
    "CRLF": HEADER.replace("\n", "\r\n") + "jug,3,1.5\r\n",
    "title": "Sales\n\n" + HEADER + "jug,3,1.5\n",
    "no points": HEADER + "jug,3,1\n",
    "no prices": HEADER + "jug,3,\n",
    "decimal comma": HEADER + 'jug,3,"1,5"\n',
    "total": HEADER + "jug,3,1.5\nmug,4,2.5\nTotal,7,4.0\n",
    "unlabelled total": HEADER + "jug,3,1.5\nmug,4,2.5\n,7,4.0\n",
    "footer": HEADER + "jug,3,1.5\nEnd of report,,\n",
    "header again": HEADER + "jug,3,1.5\n" + HEADER + "mug,4,2.5\n",
    "second header": HEADER + "jug,3,1.5\nprice,item,count\n2.5,mug,4\n",
    "empty line": HEADER + "jug,3,1.5\n\nmug,4,2.5\n",
    "ragged": HEADER + "jug,3\nmug,4,2.5\n",
    "open quote": HEADER + 'mug,4,2.5\n"jug,3,1.5\n',
    "line in a cell": HEADER + '"jug\nblue",3,1.5\n',
    "mark in a row": HEADER + "\ufeffjug,3,1.5\n",
    "other order": "count,item,price\n3,jug,1.5\n",
    "other table": "a,b\n1,2\n",
}


def read_together(folder, contents):
    parser, opened = blocks.BlockParser(), []
    for number, content in enumerate(contents):
        (path := folder / f"{number}.csv").write_bytes(content.encode())
        reading = Reading(Names(SOURCE), parser=parser)
        opened.append((read_delivery(path, path.name, reading), reading))
    return [outcome(*each) for each in opened]


def outcome(chunks, reading):
    try:
        rows = [row for chunk in chunks for row in chunk.to_pylist()]
    except UnreadableError as error:
        return str(error)
    return rows, reading.dialect, reading.notes, reading.skipped


@pytest.mark.parametrize("other", OTHERS.values(), ids=OTHERS)
def test_a_file_is_read_the_same_whatever_is_beside_it(tmp_path, other):
    contents = [PLAIN, other, PLAIN, other]

    alone = [read_together(tmp_path, [content])[0] for content in contents]

    assert read_together(tmp_path, contents) == alone


def test_plain_files_are_parsed_once_and_keep_their_own_lines(tmp_path, monkeypatch):
    contents = [PLAIN, OTHERS["CRLF"], OTHERS["no last line end"], PLAIN]
    calls, parse = [], blocks.parse_block
    monkeypatch.setattr(blocks, "parse_block", lambda *given: calls.append(1) or parse(*given))

    found = read_together(tmp_path, contents)

    assert len(calls) == 1
    for content, (rows, *_) in zip(contents, found, strict=True):
        expected = enumerate(csv.DictReader(content.splitlines()), start=2)
        assert rows == [{**row, "_line": line, "_problem": None} for line, row in expected]


@pytest.mark.parametrize("content", OTHERS.values(), ids=OTHERS)
def test_chunks_come_back_the_same_from_disk(tmp_path, monkeypatch, content):
    monkeypatch.setattr(unpacking, "BLOCK", 24)
    in_memory = read_together(tmp_path, [content])
    monkeypatch.setattr(spool, "_IN_MEMORY", 0)

    assert read_together(tmp_path, [content]) == in_memory
