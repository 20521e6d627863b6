"""JSON with its numbers kept as they were written, so that no digit is lost on the way."""

import json
from decimal import Decimal


class Number(str):
    """A number's text."""

    __slots__ = ()


DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number)


def json_text(value: object) -> str:
    """Write a value back as JSON."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json_text(k)}: {json_text(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(json_text, value))}]"
    is_number = isinstance(value, Number | Decimal)
    return str(value) if is_number else json.dumps(value, ensure_ascii=False)
