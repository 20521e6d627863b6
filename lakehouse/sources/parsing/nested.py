"""Turning JSON text into lists, structs and maps. A value that does not fit is reported."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import polars as pl

from lakehouse.sources.parsing.json_values import DECODER, json_text

Problems = dict[int, str]  # by a value's position
# Takes plain values' text, and gives them a type. The second series has their problems.
Plain = Callable[[pl.Series, pl.DataType], tuple[pl.Series, pl.Series | None]]

_NOT_JSON = object()


@dataclass(frozen=True)
class NestedConverter:
    """Converts a level at a time, so that all the values of one field are typed together."""

    plain: Plain

    def convert(self, texts: pl.Series, kind: pl.DataType) -> tuple[pl.Series, pl.Series]:
        """Return each text's value, or else its problem."""
        values, found = self._values([_decoded(text) for text in texts], kind, "")
        problems = pl.Series([found.get(n) for n in range(len(texts))], dtype=pl.String)
        return _without(values, problems.is_not_null()), problems

    def _values(self, given: Sequence[Any], kind: Any, path: str) -> tuple[pl.Series, Problems]:
        if not kind.is_nested():
            return self._plain(given, kind, path)
        form, wanted = (list, "a JSON list") if kind == pl.List else (dict, "a JSON object")
        misfits = (n for n, v in enumerate(given) if v is not None and not isinstance(v, form))
        problems = dict.fromkeys(misfits, _at(path, f"is not {wanted}"))
        parts: list[Any] = [value if isinstance(value, form) else form() for value in given]
        if kind == pl.List:
            values, inner = self._lists(parts, kind, path)
        elif kind == pl.Map:
            values, inner = self._maps(parts, kind, path)
        else:
            values, inner = self._structs(parts, kind, path)
        is_null = pl.Series([not isinstance(value, form) for value in given], dtype=pl.Boolean)
        return _without(values, is_null), inner | problems

    def _lists(self, given: Sequence[Any], kind: Any, path: str) -> tuple[pl.Series, Problems]:
        items = [item for each in given for item in each]
        return _grouped(given, *self._values(items, kind.inner, f"{path}[]"))

    def _structs(self, given: Sequence[Any], kind: Any, path: str) -> tuple[pl.Series, Problems]:
        fields, problems = {}, Problems()
        keys = {key for each in given for key in each}.difference(kind.to_schema())
        for name, inner in kind.to_schema().items():
            spellings = sorted(key for key in keys if _letters(key) == _letters(name))
            own = [_field(each, name, spellings) for each in given]
            fields[name], found = self._values(own, inner, f"{path}.{name}".lstrip("."))
            problems = found | problems
        return pl.DataFrame(fields).to_struct(), problems

    def _maps(self, given: Sequence[Any], kind: Any, path: str) -> tuple[pl.Series, Problems]:
        keys, bad_keys = self._values([k for each in given for k in each], kind.key, "a key")
        items = [value for each in given for value in each.values()]
        values, problems = self._values(items, kind.value, f"{path}[]")
        pairs = pl.DataFrame({"key": keys, "value": values}).to_struct()
        lists, problems = _grouped(given, pairs, problems | bad_keys)
        # A map has no null key, and would keep one of two keys that convert alike.
        own = lists.list.eval(pl.element().struct.field("key"))
        is_short = own.list.drop_nulls().list.n_unique() < own.list.len()
        problem = _at(path, "has a key that is empty or repeated")
        problems = dict.fromkeys(is_short.arg_true(), problem) | problems
        return _without(lists, is_short).cast(kind), problems

    def _plain(self, given: Sequence[Any], kind: Any, path: str) -> tuple[pl.Series, Problems]:
        texts = [v if v is None or isinstance(v, str) else json_text(v) for v in given]
        values, found = self.plain(pl.Series(texts, dtype=pl.String), kind)
        if found is None:
            return values, {}
        return values, {n: _at(path, found[n]) for n in found.is_not_null().arg_true()}


def _decoded(text: str | None) -> object:
    try:
        value = None if text is None else DECODER.decode(text)
        if text and "\\ud" in text.lower():
            json_text(value).encode()  # half of a character cannot be kept
    except (ValueError, RecursionError):
        return _NOT_JSON
    return value


def _field(record: Mapping[str, object], name: str, spellings: Sequence[str]) -> object:
    if name in record or not spellings:
        return record.get(name)
    return next((record[key] for key in spellings if key in record), None)


def _letters(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def _at(path: str, problem: str) -> str:
    return f"has {path}, which {problem}" if path else problem


def _grouped(
    owners: Sequence[Any], items: pl.Series, problems: Problems
) -> tuple[pl.Series, Problems]:
    """Return a list of items for each owner, with its first item's problem."""
    import pyarrow as pa

    starts = list(accumulate(map(len, owners), initial=0))
    lists = pl.Series(pa.LargeListArray.from_arrays(starts, items.rechunk().to_arrow()))
    last_first = sorted(problems, reverse=True)
    return lists, {bisect_right(starts, n) - 1: problems[n] for n in last_first}


def _without(values: pl.Series, is_null: pl.Series) -> pl.Series:
    return pl.select(pl.when(~is_null).then(values)).to_series() if is_null.any() else values
