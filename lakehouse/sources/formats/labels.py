"""The words with which a report labels a row that sums up others."""

import re

_TOTAL = (
    "(?:grand|sub|sous|eind)?[-_ ]?(?:total(?:s|e|es|en|t|summa)?|totaux|totaal)|sum|summa|suma"
    "|(?:gesamt|zwischen|end)?summe|gesamt(?:ergebnis|betrag)?|insgesamt|overall result"
    "|razem|ogółem|celkem|összesen|toplam|yhteensä|итого?|всего|合計|合计|小計|小计|总计|総計"
)
_BALANCE = (
    "(?:opening|closing|beginning|starting|ending) balance|(?:brought|carried|balance) forward"
)
# Each of those has one of these stems, which are quicker to search for. Only ASCII ignores case.
STEMS = (
    *("tota", "sum", "gesamt", "result", "ergebnis", "razem", "celkem", "sszesen", "toplam"),
    *("yhteens", "gółem", "ing balance", " forward", "計", "计"),
    *(case(word[1:]) for word in ("итог", "всего") for case in (str.lower, str.upper)),
)
_LONGEST = 120
_LABEL = re.compile(
    rf"(?i)(?:.*[\W_])?(?:{_TOTAL}|{_BALANCE})(?:[\W_].*)?|(?:.* )?(?:result|ergebnis)"
    r"|\W*(?:all|overall|summary|Σ|trailer|trl)\W*"
)
_BARE = re.compile(rf"(?i)\W*(?:{_TOTAL})\W*")
_ONLY_BALANCE = re.compile(rf"(?i)\W*(?:balance )?(?:{_BALANCE})(?: as of| as at| on)?[\W\d]*")
_COUNT = re.compile(r"(?i)\W*(?:trailer|trl|(?:record |row )?count|rows|records|number of \w+)\W*")
_STATISTIC = re.compile(r"(?i)\W*(?:average|avg|mean|median|min(?:imum)?|max(?:imum)?|count)\W*")


def is_label(cell: str) -> bool:
    """Return whether a cell may label a total, as "North Total" does. So may "Dim Sum"."""
    return len(cell) <= _LONGEST and _LABEL.fullmatch(cell.strip()) is not None


def is_bare(cell: str) -> bool:
    """Return whether a cell says "Total" or the like, and nothing else."""
    return _BARE.fullmatch(cell) is not None


def is_balance(cell: str) -> bool:
    return _ONLY_BALANCE.fullmatch(cell) is not None


def is_count(cell: str) -> bool:
    return _COUNT.fullmatch(cell) is not None


def is_statistic(cell: str) -> bool:
    return _STATISTIC.fullmatch(cell) is not None
