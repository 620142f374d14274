"""Lossy JSON encoding of a caller's context or features: a value that JSON can't represent becomes null."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
from orjson import OPT_NON_STR_KEYS, OPT_SERIALIZE_NUMPY, Fragment, JSONEncodeError, dumps

from truedraw.policies.reductions import Floats
from truedraw.signal_errors import reraise_signal_error
from truedraw.third_party import is_pandas_missing, is_tensor

type FeatureColumns = dict[str, list[Any] | Floats]

MAX_CONTEXT_BYTES = 2**20
MAX_FEATURES_BYTES = 8 * 2**20

_MAX_DEPTH = 32
_JSON_OPTIONS = OPT_SERIALIZE_NUMPY | OPT_NON_STR_KEYS
_OPEN_BRACE = ord("{")


def encode_mapping(value: object, name: str, max_bytes: int, dropped_fields: list[str]) -> Fragment | None:
    """Encode `value` as a JSON object.

    Args:
        value: The caller's mapping.
        name: The parameter's name, for descriptions.
        max_bytes: The limit on the encoded size.
        dropped_fields: Receives a description of each value that was dropped.

    Returns:
        The encoded object, or None if all of `value` was dropped.
    """
    try:
        encoded = dumps(value)
    except JSONEncodeError:
        encoded = b"null"
    # orjson silently writes NaN as null, so any null needs the slow path.
    if encoded.find(b"null") >= 0:
        try:
            encoded = dumps(_sanitize_value(value, name, dropped_fields, ()), option=_JSON_OPTIONS)
        except Exception as error:  # the caller's containers may raise anything
            reraise_signal_error(error)
            dropped_fields.append(f"all of {name} ({type(error).__name__})")
            return None
    if encoded[0] == _OPEN_BRACE and len(encoded) <= max_bytes:
        return Fragment(encoded)
    dropped_fields.append(f"all of {name} (it must be a mapping of at most {max_bytes:,} bytes)")
    return None


def encode_features(columns: FeatureColumns, dropped_fields: list[str]) -> Fragment | None:
    """Return `encode_mapping` of `columns`, faster where they hold only finite numbers."""
    try:
        encoded_columns = {
            name: dumps(column, option=OPT_SERIALIZE_NUMPY if type(column) is np.ndarray else None)
            for name, column in columns.items()
        }
        # No number has the "u" of null, and a search for one byte is 20 times faster than one for a word.
        if not any(b"u" in encoded and b"null" in encoded for encoded in encoded_columns.values()):
            encoded = dumps({name: Fragment(encoded) for name, encoded in encoded_columns.items()})
            if len(encoded) <= MAX_FEATURES_BYTES:
                return Fragment(encoded)
    except JSONEncodeError:
        pass
    return encode_mapping(columns, "features", MAX_FEATURES_BYTES, dropped_fields)


def _sanitize_value(value: Any, path: str, dropped_fields: list[str], ancestor_ids: tuple[int, ...]) -> object:
    """Return a copy that orjson can encode. No value is replaced by its repr, which may hold secrets."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "Mm":
            value = value.tolist()
        elif value.ndim:  # `tolist` would convert nanosecond times to integers
            value = list(value.flat) if value.ndim == 1 else list(np.asarray(value))
        elif value != value:  # NaT, which orjson would write as a date in 1677
            return None
    elif is_tensor(value):
        value = value.tolist()
    if isinstance(value, float | Decimal):
        if math.isfinite(value):
            return float(value)
    elif is_pandas_missing(value):
        return None
    elif isinstance(value, date):  # orjson rejects subclasses, such as pandas' Timestamp
        return value.isoformat()
    elif id(value) not in ancestor_ids and len(ancestor_ids) < _MAX_DEPTH:
        ancestor_ids = (*ancestor_ids, id(value))
        if is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name) for field in fields(value) if field.name[0] != "_"}
        if isinstance(value, Mapping):
            return _sanitize_mapping(value, path, dropped_fields, ancestor_ids)
        if isinstance(value, list | tuple):
            return _sanitize_list(list(value), path, dropped_fields, ancestor_ids)
        if _is_encodable(value):
            return value
    dropped_fields.append(f"{path} ({type(value).__name__})")
    return None


def _sanitize_list(values: list[Any], path: str, dropped_fields: list[str], ancestor_ids: tuple[int, ...]) -> object:
    element_types = set(map(type, values))
    # A feature column is long, and is not traversed if orjson encodes it correctly as it is.
    if element_types <= {float, int, bool, str, type(None)} and _is_encodable(values):
        if float in element_types and not all(math.isfinite(value) for value in values if type(value) is float):
            dropped_fields.append(f"{path} (float)")
        return values
    return [_sanitize_value(element, path, dropped_fields, ancestor_ids) for element in values]


def _sanitize_mapping(
    mapping: Mapping[Any, Any], path: str, dropped_fields: list[str], ancestor_ids: tuple[int, ...]
) -> object:
    sanitized = {}
    for key, value in mapping.items():
        name = key.item() if isinstance(key, np.generic) else key
        if _is_encodable({name: None}):
            # Only top-level keys are named, because deeper ones are often data, such as ids.
            value_path = f"{path}[{name!r}]" if len(ancestor_ids) == 1 else path
            sanitized[name] = _sanitize_value(value, value_path, dropped_fields, ancestor_ids)
        else:
            dropped_fields.append(f"a key of {path} ({type(key).__name__})")
    return sanitized


def _is_encodable(value: object) -> bool:
    try:
        dumps(value, option=_JSON_OPTIONS)
    except JSONEncodeError:
        return False
    return True
