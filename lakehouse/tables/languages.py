"""The names of months and weekdays in other languages, from Unicode's locale data."""

from functools import cache
from itertools import product

# Tried in turn, to suggest one for a month's name that is not English.
COMMON_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "pl", "sv", "da", "fi", "cs", "tr", "ru")


def is_language(code: object) -> bool:
    from babel import localedata  # slow to import, and seldom needed

    return isinstance(code, str) and localedata.exists(code)


@cache
def english_names(language: str) -> dict[str, str]:
    """Return the English name for each way of writing a month or a weekday, in lower case."""
    from babel import Locale

    local, english = Locale.parse(language), Locale("en")
    found = {}
    # Months come last, so that they win where a weekday has the same abbreviation.
    for names, in_english in ((local.days, english.days), (local.months, english.months)):
        for context, width in product(names, ("wide", "abbreviated")):
            for number, name in names[context][width].items():
                found[name.lower().rstrip(".")] = in_english["format"]["wide"][number]
    return found
