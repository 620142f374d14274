"""Infers one Arrow type for the JSON values of a field, and converts the values to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import orjson
import pyarrow as pa

from truedraw_audit.core.merging import merge_pair

# JSON's syntax, so that an id such as "007" stays a string.
_INTEGER_PATTERN = re.compile(r"-?(0|[1-9][0-9]{0,19})")
_FLOAT_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)")
_BOOLEANS = {"true": True, "false": False}
_FLOAT_INTEGER_LIMIT = 2**53
_INT64_LIMIT = 2**63


@dataclass(frozen=True)
class FieldTypes:
    """The Python types of a field's non-null values. It merges with `+`."""

    types: frozenset[type] = frozenset()
    # The largest absolute value of an integer.
    max_integer: int = 0
    # The types of the elements of its lists; None if it has no list.
    elements: FieldTypes | None = None

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> Self:
        all_types = frozenset(map(type, values))
        types = all_types - {type(None)}
        max_integer = 0
        if int in types:
            integers = values if all_types == {int} else [value for value in values if type(value) is int]
            max_integer = max(max(integers), -min(integers))
        elements = None
        if list in types:
            elements = cls.from_values(list(chain.from_iterable(value for value in values if type(value) is list)))
        return cls(types, max_integer, elements)

    def __add__(self, other: Self) -> Self:
        elements = merge_pair(self.elements, other.elements)
        return type(self)(self.types | other.types, max(self.max_integer, other.max_integer), elements)

    def get_arrow_type(self) -> pa.DataType:
        """Return the narrowest type that holds every value exactly, or else string."""
        if self.types == {bool}:
            return pa.bool_()
        if self.types == {int} and self.max_integer < _INT64_LIMIT:
            return pa.int64()
        if float in self.types and self.types <= {int, float} and self.max_integer <= _FLOAT_INTEGER_LIMIT:
            return pa.float64()
        if self.types == {list} and self.elements and self.elements.types.isdisjoint({list, dict}):
            element_type = self.elements.get_arrow_type()
            if element_type != pa.string() or self.elements.types <= {str}:
                return pa.list_(element_type)
        return pa.string()


def parse_text_value(value: Any) -> Any:
    """Return the number or boolean that the string `value` represents, or else `value`."""
    if not isinstance(value, str):
        return value
    if _INTEGER_PATTERN.fullmatch(value):
        return int(value)
    if _FLOAT_PATTERN.fullmatch(value):
        return float(value)
    return _BOOLEANS.get(value.lower(), value)


def convert_values(values: Sequence[Any], data_type: pa.DataType) -> pa.Array:
    """Return `values` as `data_type`. In a string column, any other value becomes JSON text."""
    if data_type == pa.string():
        values = [value if value is None or isinstance(value, str) else orjson.dumps(value) for value in values]
    return pa.array(values, data_type)
