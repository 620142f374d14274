"""Opaque ids. Callers pass strings, integers or UUIDs, and records store them as strings."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np
import orjson

from truedraw.errors import ArgumentError
from truedraw.third_party import convert_tensor, is_tensor

type Id = str | int | UUID | np.integer[Any]
type CandidateKeys = list[str] | list[int]

MAX_CANDIDATES = 100_000


def generate_id() -> str:
    return os.urandom(16).hex()


def format_id(value: object, name: str) -> str:
    """Return the id as a record stores it. Errors quote `name` and never `value`, which may identify a user."""
    if type(value) is str and value and value.isascii():
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        if not value:
            raise ArgumentError(f"{name} is empty")
        try:
            return value.encode().decode()
        except UnicodeError:
            raise ArgumentError(f"{name} is not valid Unicode") from None
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(int(value))
    if isinstance(value, UUID):
        return str(value)
    if is_tensor(value):
        return format_id(convert_tensor(value, name).tolist(), name)
    raise ArgumentError(f"{name} must be a string, an integer or a UUID, got {type(value).__name__}")


def format_ids(values: Iterable[object], name: str) -> list[str]:
    return [format_id(value, name) for value in values]


def as_list(values: Any, name: str) -> list[Any]:
    """Convert any ordered collection to a list of built-in values."""
    if type(values) is list:
        return values
    if is_tensor(values):
        values = convert_tensor(values, name)
    # `tolist` would convert nanosecond times to integers.
    has_times = type(values) is np.ndarray and values.ndim > 0 and values.dtype.kind in "Mm"
    elements = values.tolist() if hasattr(values, "tolist") and not has_times else values
    if type(elements) is list:
        return elements
    if isinstance(elements, str | bytes | set | frozenset | Mapping) or not isinstance(elements, Iterable):
        raise ArgumentError(f"{name} must be a list, tuple or array, got {type(values).__name__}")
    return list(elements)


def validate_candidates(candidates: list[Any]) -> CandidateKeys:
    """Check that `candidates` are distinct ids, and return them as strings.

    A list of only ASCII strings or only integers is returned itself, because calling `str` on each element is slow.
    """
    if len(candidates) > MAX_CANDIDATES:
        raise ArgumentError(
            f"{len(candidates):,} candidates are over the limit of {MAX_CANDIDATES:,}; pass a shortlist"
        )
    try:
        # `join` is the fastest check that every element is a string.
        is_canonical = "".join(candidates).isascii()
    except TypeError:
        is_canonical = set(map(type, candidates)) == {int}
    keys = candidates if is_canonical else format_ids(candidates, "a candidate")
    distinct_keys = set(keys)
    if "" in distinct_keys:
        raise ArgumentError("a candidate is empty")
    if len(distinct_keys) < len(keys):
        raise ArgumentError(f"the candidate {Counter(keys).most_common(1)[0][0]!r} is repeated")
    return keys


def encode_items(items: list[Any], are_keys: bool) -> list[str]:
    """Return `items` as strings. `are_keys` is whether they come from a list that is its own `validate_candidates`."""
    return items if are_keys and items and type(items[0]) is str else format_ids(items, "an item")


def encode_keys(keys: list[Any]) -> object:
    """Return a value that orjson serialises as a list of strings. `keys` are validated strings or integers."""
    if not keys or type(keys[0]) is not int:
        return keys
    try:
        return orjson.Fragment(b'["%b"]' % orjson.dumps(keys)[1:-1].replace(b",", b'","'))
    except orjson.JSONEncodeError:  # an integer is wider than 64 bits
        return [str(key) for key in keys]
