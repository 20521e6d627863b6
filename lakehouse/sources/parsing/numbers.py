"""Parsing numbers as people write them."""

from decimal import Decimal

import polars as pl

from lakehouse.tables.source import Column

TOO_LARGE = "is too large for its type"

_CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|kr\.?|zł|Kč|Rs\.?|Fr\.?"
    "|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
)
_SIGNS = {"EUR": "€", "GBP": "£", "INR": "₹"}  # that stand for one currency alone
_WIDE = {chr(0xFF10 + digit): str(digit) for digit in range(10)}
_TYPOGRAPHY = _WIDE | {"\uff0e": ".", "\uff0c": ",", "\uff0d": "-", "\u2212": "-", "\u2019": "'"}
_TYPOGRAPHY |= dict.fromkeys("\u00a0\u2009\u202f", " ")


def readings(text: pl.Expr, column: Column | None = None) -> tuple[pl.Expr, pl.Expr]:
    """Return each number in plain form twice: read with a decimal point, and with a comma."""
    sign = _sign(column)
    bare = (
        text.str.replace_many(_TYPOGRAPHY)
        .str.replace(
            rf"^([-+(]?) ?{sign} ?([-(]?[0-9.,])|([0-9)]) ?{sign}([-)]?)$", "${1}${2}${3}${4}"
        )
        .str.replace(r"^\(([^-+].*)\)$", "-$1")
        .str.replace(r"^([^-+].*)-$", "-$1")
    )
    if column and column.percent:
        bare = bare.str.replace(" ?%$", "e-2" if column.percent == "fraction" else "")
    return _plain(bare, ".", ","), _plain(bare, ",", ".")


def currencies(text: pl.Expr, column: Column) -> pl.Expr:
    """Return the currency that each number is written with, or null."""
    sign = _sign(column)
    found = pl.coalesce(
        text.str.extract(rf"^[-+(\u2212]?\s?({sign})"),
        text.str.extract(rf"[0-9)]\s?({sign})[-)]?$"),
    )
    same = dict.fromkeys(column.currency, next(iter(column.currency), ""))
    by_sign = {code: same.get(each, each) for code, each in _SIGNS.items()}
    by_code = {each: same[code] for code, each in _SIGNS.items() if code in same}
    return found.replace(by_sign | by_code | same)


def _sign(column: Column | None) -> str:
    own = map(pl.escape_regex, column.currency if column else ())
    return f"(?:{'|'.join([*own, _CURRENCY])})"


def _plain(text: pl.Expr, point: str, mark: str) -> pl.Expr:
    grouped = [rf"[1-9][0-9]{{0,2}}(?:[{each}][0-9]{{3}})+" for each in (mark, " ", "'")]
    if mark == ",":
        grouped.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
    whole = f"(?:[0-9]+|{'|'.join(grouped)})"
    form = rf"^[-+]?(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?$"
    plain = text.str.replace_all(f"[{mark} ']", "").str.replace(",", ".", literal=True)
    return pl.when(text.str.contains(form)).then(plain)


def convert(plain: pl.Series, kind: pl.DataType) -> pl.DataFrame:
    """Cast plain numbers to a type. Return a frame with each one's `value` or `problem`."""
    text = pl.col("text")
    if kind.is_float():
        value = text.cast(kind, strict=False)
        value = pl.when(value.is_finite()).then(value)
        too_fine = pl.lit(False)
    else:
        powers = plain.filter(plain.str.contains("[eE]")).unique()
        expanded = pl.Series([f"{Decimal(power):f}" for power in powers], dtype=pl.String)
        plain = plain.replace(powers, expanded)
        places = kind.scale if isinstance(kind, pl.Decimal) else 0
        too_fine = text.str.contains(rf"\.[0-9]{{{places}}}0*[1-9]")
        exact = text.str.replace(rf"(\.[0-9]{{{places}}})0+$", "$1").str.strip_suffix(".")
        value = pl.when(~too_fine).then(exact.replace(["", "-", "+"], "0").cast(kind, strict=False))

    problem = (
        pl.when(text.is_null())
        .then(pl.lit("is not a number"))
        .when(too_fine)
        .then(pl.lit(too_precise(kind)))
        .when(value.is_null())
        .then(pl.lit(TOO_LARGE))
    )
    return plain.to_frame("text").select(value=value, problem=problem)


def too_precise(kind: pl.DataType) -> str:
    """Return the problem of a number that has more decimal places than its type."""
    if isinstance(kind, pl.Decimal):
        return f"has more than {kind.scale} decimal places"
    return "is not a whole number"
