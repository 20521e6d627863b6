"""The hash of plain values. It is part of the lake's format, so it never varies by version."""

import json

from xxhash import xxh3_128_hexdigest

_as_json = json.JSONEncoder(check_circular=False).encode


def hash_of(*parts: object) -> str:
    """Hash values that JSON can hold. Others raise TypeError, so no `repr` gets into a hash."""
    return xxh3_128_hexdigest(_as_json(parts).encode())
