"""PostgreSQL's arrays as JSON, which is how a declared list is read."""

import json
import re

import polars as pl

_PART = re.compile(r'"((?:[^"\\]|\\.)*)"|([{}])|([^{},]+)', re.DOTALL)


def array_as_json(texts: pl.Series) -> pl.Series:
    """Convert the texts that are arrays, such as `{1,NULL,"a b"}`, and leave the others."""
    found = [_PART.sub(_as_json, t) if t and t.startswith("{") else t for t in texts]
    return pl.Series(texts.name, found, pl.String)


def _as_json(part: re.Match[str]) -> str:
    quoted, bracket, bare = part.groups()
    if bracket:
        return "[" if bracket == "{" else "]"
    if bare:
        return json.dumps(None if bare == "NULL" else bare)
    return json.dumps(re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL))
