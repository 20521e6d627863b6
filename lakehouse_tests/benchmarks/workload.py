"""The files that each side is given, and the revenue that they add up to."""

import csv
import gzip
import io
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from itertools import product
from pathlib import Path

from lakehouse.examples.retail.generator import sales_on
from lakehouse_tests.real_data import FIRST_DAY, LAST_DAY, ONLINE_RETAIL

HEADER = "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country"
LATE_DAY = "2011-02-14"
YEAR = LAST_DAY - FIRST_DAY + timedelta(days=1)
LATE_REVENUE = Decimal(10)


def is_real() -> bool:
    return ONLINE_RETAIL.is_dir()


def landing(data: Path, scale: int = 1, years: int = 1, skew: int = 1) -> tuple[Path, int, Decimal]:
    """A landing folder, with its rows and their revenue. It is written once.

    Rows are repeated under new invoice numbers: `scale` times on each day, again in each of so
    many `years`, and `skew` times more on one day.
    """
    folder = data / f"scale-{scale}-years-{years}-skew-{skew}"
    if not (totals := folder / "totals").exists():
        (folder / "sales").mkdir(parents=True, exist_ok=True)
        count, revenue = 0, Decimal()
        for year, (day, rows) in product(range(years), list(_days())):
            copies = scale * (skew if day == LATE_DAY else 1)
            moved = str(date.fromisoformat(day) + year * YEAR)
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            writer.writerows(["\0", *row[1:4], moved + row[4][10:], *row[5:]] for row in rows)
            rests = text.getvalue().split("\0")[1:]
            lines = "".join(f"{row[0]}\0{rest}" for row, rest in zip(rows, rests, strict=True))
            marks = (f"-{n}" if n else "" for n in range(year * copies, (year + 1) * copies))
            content = f"{HEADER}\n" + "".join(lines.replace("\0", mark) for mark in marks)
            (folder / "sales" / f"{moved}.csv.gz").write_bytes(gzip.compress(content.encode(), 4))
            count += len(rows) * copies
            revenue += copies * sum(int(r[3]) * Decimal(r[5]) for r in rows if Decimal(r[5]) >= 0)
        totals.write_text(f"{count} {revenue}")
    for late in folder.glob("sales/*late*"):
        late.unlink()
    count, revenue = totals.read_text().split()
    return folder, int(count), Decimal(revenue)


def land_late(folder: Path, number: int = 0) -> Path:
    path = folder / "sales" / f"{LAST_DAY}-late-{number}.csv"
    hidden = path.with_name(f".{path.name}")
    hidden.write_text(
        f"{HEADER}\nL{number},22423,LATE LANTERN,2,{LATE_DAY} 10:00:00,5.00,,France\n"
    )
    return hidden.rename(path)


def _days() -> Iterator[tuple[str, list[list[str]]]]:
    if is_real():
        for path in sorted((ONLINE_RETAIL / "sales").glob("*.csv.gz")):
            with gzip.open(path, "rt", newline="") as file:
                yield path.name[:10], list(csv.reader(file))[1:]
        return
    for ordinal in range(FIRST_DAY.toordinal(), LAST_DAY.toordinal() + 1):
        day = FIRST_DAY.fromordinal(ordinal)
        if rows := sales_on(day):
            yield str(day), [[str(cell) for cell in row] for row in rows]
