"""Keeping people's values out of samples and messages."""

import json
import re
from collections.abc import Container, Mapping, Set
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from lakehouse.tables.verdict import Verdict

MASK = "***"
_ABOUT_A_ROW = ("delivery", "line", "reason", "_delivery", "_line", "_arrived_at", "_arrival_day")
# Each way in which one of our messages quotes a row, or passes on an error that may.
_QUOTATIONS = [
    (r"(on line \d+ is ).*?(, which )", rf"\1{MASK}\2"),
    (r"(such as )(?:(?!; ).)*", rf"\1{MASK}"),
    (r"(\(it starts ).*?(\)\. )", rf"\1{MASK}\2"),
    (
        r"((?:fails on it|query fails|fails to run|be worked out): [A-Za-z ]*Error: )[^`]*",
        rf"\1{MASK}",
    ),
]
# One of these is in any JSON that has a sample, or such a message.
TELLTALES = ('"samples"', '"sample_rows"', "on line ", "such as ", "it starts ", "Error: ")
_MESSAGES = ("message", "user_message", "description", "summary", "fault")


def without_values(message: str) -> str:
    """Return a message without whatever it quotes of any row."""
    for pattern, replacement in _QUOTATIONS:
        message = re.sub(pattern, replacement, message)
    return message


def masked(row: Mapping[str, Any], shown: Container[str]) -> dict[str, Any]:
    """Return a row with only some columns' values. A null stays, as it says nothing of anyone."""
    return {
        name: value if value is None or name in shown or name in _ABOUT_A_ROW else MASK
        for name, value in row.items()
    }


def hiding(row: Mapping[str, Any], hidden: Set[str]) -> dict[str, Any]:
    """Return a row without some columns' values."""
    return masked(row, row.keys() - hidden)


def masked_verdict(verdict: Verdict, shown: Container[str] | None) -> Verdict:
    """Return a verdict that shows only some columns' values. With None, it has no samples."""
    if not verdict.failed:
        return verdict
    samples = () if shown is None else tuple(masked(row, shown) for row in verdict.samples)
    return replace(verdict, message=without_values(verdict.message), samples=samples)


@dataclass(frozen=True)
class Scrubber:
    """Takes samples and quoted values out of JSON, apart from what is about some tables."""

    spared: frozenset[str]

    def may_change(self, content: str) -> bool:
        return any(word in content for word in TELLTALES)

    def json(self, content: str) -> str | None:
        """Return the JSON without them, or None if it has none."""
        if not self.may_change(content):
            return None
        cleaned = self._clean(given := json.loads(content))
        return None if cleaned == given else json.dumps(cleaned, separators=(",", ":"))

    def _clean(self, value: Any, name: str = "") -> Any:
        if isinstance(value, list):
            if name == "samples":
                return []
            return [self._clean(item) for item in value if not _is_sample_entry(item)]
        if isinstance(value, dict) and self._table_of(value) not in self.spared:
            return {
                key: self._clean(item, key) for key, item in value.items() if key != "sample_rows"
            }
        return without_values(value) if isinstance(value, str) and name in _MESSAGES else value

    def _table_of(self, record: dict[str, Any]) -> str:
        """Return the table that one of our records, or one of Dagster's, is about."""
        asset = record.get("asset_key")
        return ".".join(asset["path"][-2:]) if isinstance(asset, dict) else str(record.get("table"))


def _is_sample_entry(item: object) -> bool:
    """Return whether an item is the entry of Dagster's metadata that has sample rows."""
    return isinstance(item, dict) and item.get("label") == "sample_rows"
