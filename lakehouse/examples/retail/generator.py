"""A generator of made-up deliveries in the shop's format."""

import csv
import io
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import product
from random import Random
from typing import Any

from .bronze import customers, sales

Row = list[Any]

_COUNTRIES = {"United Kingdom": 86, "Germany": 4, "France": 4, "EIRE": 3, "Spain": 2, "Norway": 1}
_INVOICES_BY_WEEKDAY = [62, 70, 68, 80, 58, 0, 40]  # the shop is shut on Saturdays
_STYLES = ["RED", "IVORY", "VINTAGE", "WOODLAND", "STRIPED", "BRASS", "HAND-PAINTED", "MINI"]
_PRICES = {
    "TEA TOWEL": 2.95,
    "LANTERN": 4.25,
    "CAKE STAND, 3 TIER": 10.95,
    'PICTURE FRAME 7"': 3.75,
    "GIFT TAGS": 0.42,
    "DOORMAT": 7.95,
    "MUG": 1.65,
    "BUNTING": 4.95,
}
_PRODUCTS = [
    (f"{21000 + 7 * n}{'AB'[n % 2] * (n % 5 == 0)}", f"{style} {thing}", _PRICES[thing])
    for n, (style, thing) in enumerate(product(_STYLES, _PRICES))
]
_DELAYS = (1, 3, 21)  # days
_CORRECTED_AFTER = 5  # days
_CUSTOMERS = range(12001, 12401)
_FAULTS = [(3, "1.5"), (3, "0"), (5, "-4.95"), (5, "n/a"), (7, "")]  # a column, and a bad value


def deliveries(first: date, last: date, seed: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each file's path under the landing folder, and its text.

    A later `last` only adds files.
    """
    for offset in range((last - first).days + 1):
        day = first + timedelta(days=offset)
        on_time = _sent_after(0, day, seed)
        delays = [delay for delay in _DELAYS if delay <= offset]
        late = [row for n in delays for row in _sent_after(n, day - timedelta(days=n), seed)]
        files = {
            f"sales/{day}.csv": on_time,
            f"sales/{day}-late.csv": late,
            f"sales/{day}-fix.csv": _correction(day, seed) if offset >= _CORRECTED_AFTER else [],
            f"sales/{day}-resent.csv": on_time if day.toordinal() % 23 == 0 else [],
        }
        for name, rows in files.items():
            if rows:
                yield name, _as_csv(list(sales.columns), rows)
        if changes := _customer_changes(day, seed, is_first=offset == 0):
            yield f"customers/{day}.csv", _as_csv(list(customers.columns), changes)


def sales_on(day: date, seed: int = 0) -> list[Row]:
    """Return the day's sales as they happened, with no faults."""
    return [row for invoice in _invoices(day, seed) for row in invoice]


def _sent_after(days: int, day: date, seed: int) -> list[Row]:
    """Return the day's sales that arrive this many days late, as when a till is offline."""

    def delay(invoice: list[Row]) -> int:
        random = Random(f"{seed} delay {invoice[0][0]}")
        return random.choice(_DELAYS) if random.random() < 0.005 else 0

    invoices = (invoice for invoice in _invoices(day, seed) if delay(invoice) == days)
    return [row for invoice in invoices for row in _with_faults(invoice)]


def _correction(day: date, seed: int) -> list[Row]:
    """Return an earlier invoice with a discount or a corrected day, or usually nothing."""
    random = Random(f"{seed} correction {day}")
    invoices = _invoices(day - timedelta(days=_CORRECTED_AFTER), seed)
    if not invoices or random.random() > 0.15:
        return []
    invoice = random.choice(invoices)
    is_misdated = day.weekday() != (4 + _CORRECTED_AFTER) % 7 and random.random() < 0.5
    for row in invoice:
        if is_misdated:
            row[4] += timedelta(days=1)
        else:
            row[5] = round(row[5] * 0.9, 2)
    return invoice


def _customer_changes(day: date, seed: int, *, is_first: bool) -> list[Row]:
    """Return every account on the first day, and later a few changes, back-dated or deletes."""
    random, morning = Random(f"{seed} customers {day}"), datetime.combine(day, time(9))
    rows: list[Row] = []
    for customer in _CUSTOMERS if is_first else random.sample(_CUSTOMERS, random.randint(0, 3)):
        changed_at = morning - timedelta(days=random.choice([0, 0, 0, 12]))
        segment = random.choice(["retail", "retail", "trade", "wholesale", ""])
        is_deleted = not is_first and random.random() < 0.1
        rows.append([customer, changed_at, segment, _home_country(customer), is_deleted])
    return rows


def _with_faults(invoice: list[Row]) -> list[Row]:
    random, rows = Random(f"faults {invoice[0][0]}"), [list(row) for row in invoice]
    for row in rows:
        if random.random() < 0.0004:
            column, value = random.choice(_FAULTS)
            row[column] = value
    return rows


def _invoices(day: date, seed: int) -> list[list[Row]]:
    random = Random(f"{seed} sales {day}")
    count = round(_INVOICES_BY_WEEKDAY[day.weekday()] * random.uniform(0.88, 1.12))
    minutes = sorted(round(random.triangular(8 * 60, 18 * 60, 12 * 60)) for _ in range(count))
    first_number = day.toordinal() % 10_000 * 100
    moments = (datetime.combine(day, time(*divmod(minute, 60))) for minute in minutes)
    return [_invoice(random, number, at) for number, at in enumerate(moments, first_number)]


def _invoice(random: Random, number: int, moment: datetime) -> list[Row]:
    is_cancellation = random.random() < 0.08
    customer = random.choice(_CUSTOMERS)
    size = (
        random.randint(1, 3) if is_cancellation else min(60, round(random.expovariate(1 / 14)) + 1)
    )
    customer_id = f"{customer}.0" if random.random() < 0.8 else ""
    invoice = f"C{number}" if is_cancellation else number
    country = _home_country(customer)
    rows: list[Row] = []
    for code, description, price in random.choices(_PRODUCTS, k=size):
        quantity = random.choice([1, 1, 2, 2, 3, 4, 6, 6, 12, 24])
        stock_code = code.lower() if random.random() < 0.02 else code
        units = -quantity if is_cancellation else quantity
        rows.append([invoice, stock_code, description, units, moment, price, customer_id, country])
    return rows


def _home_country(customer: int) -> str:
    return Random(customer).choices(list(_COUNTRIES), list(_COUNTRIES.values()))[0]


def _as_csv(header: Sequence[str], rows: Sequence[Row]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
