"""Generated methods are compiled once, and their cache can never change what they do."""

import sys
import typing
from collections import namedtuple
from dataclasses import FrozenInstanceError, make_dataclass

import pytest

from lakehouse import bytecode


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(bytecode, "cache_from_source", lambda _: str(tmp_path / "cache.pyc"))
    return tmp_path / "cache.pyc"


def declare(default=1):
    with bytecode.cached_bytecode("test"):
        point = make_dataclass("Point", ["x", ("y", int, default)], frozen=True)
        assert typing.get_type_hints(make_dataclass("Line", [("end", "int")])) == {"end": int}
        return point, namedtuple("Pair", "a b")


def test_a_second_process_compiles_nothing_and_keeps_its_own_defaults(cache, monkeypatch):
    declare()
    monkeypatch.setattr(bytecode, "compile", None, raising=False)
    point, pair = declare(default=2)

    assert repr(point(1)) == "Point(x=1, y=2)"
    assert pair(1, b=2) == (1, 2)
    with pytest.raises(FrozenInstanceError):
        point(1).x = 2


@pytest.mark.parametrize("kept", [0, 2, 4, 5, 200, -1])
def test_a_cache_that_is_cut_short_is_written_again(cache, kept):
    declare()
    cache.write_bytes(short := cache.read_bytes()[:kept])

    assert declare()[0](1).y == 1
    assert len(cache.read_bytes()) > len(short)


def test_a_cache_that_cannot_be_written_is_no_fault(cache):
    cache.parent.rmdir()

    assert declare()[0](1).y == 1


def test_the_standard_library_is_left_as_it_was(cache):
    declare()

    assert "exec" not in vars(sys.modules["dataclasses"])
    assert "eval" not in vars(sys.modules["collections"])
