"""The names of months and weekdays in other languages, from Unicode's locale data."""

from functools import cache

# Tried in turn, to suggest one for a month's name that is not English.
COMMON_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "pl", "sv", "da", "fi", "cs", "tr", "ru")


def is_language(code: object) -> bool:
    from babel import localedata  # slow to import, and seldom needed

    return isinstance(code, str) and localedata.exists(code)


@cache
def english_names(language: str) -> dict[str, str]:
    """Return the English name for each way of writing a month or a weekday, in lower case."""
    from babel import Locale

    own, english, found = Locale.parse(language), Locale("en"), {}
    for names, theirs in ((own.days, english.days), (own.months, english.months)):  # months win
        for forms in (names[context][w] for context in names for w in ("wide", "abbreviated")):
            for number, name in forms.items():
                found[name.lower().rstrip(".")] = theirs["format"]["wide"][number]
    return found
