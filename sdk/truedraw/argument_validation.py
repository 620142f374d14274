"""Validation of per-call arguments.

Each function returns the value in the form that the draw or the record needs, or raises `ArgumentError`.
"""

import math
import struct
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import starmap
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy import frombuffer, ndarray

from truedraw import ids
from truedraw.errors import ArgumentError
from truedraw.ids import CandidateKeys
from truedraw.json_encoding import FeatureColumns
from truedraw.policies import Policy
from truedraw.policies.reductions import Floats, count_eligible
from truedraw.third_party import align_labels, convert_tensor, is_pandas_missing, is_pandas_object, is_tensor

_FLOAT64 = np.dtype(np.float64)
# Selects from each packed float64 the byte that holds the sign and the top of the exponent.
_HIGH_BYTES = slice(7 if sys.byteorder == "little" else 0, None, 8)


def validate_scores(scores: Any, keys: CandidateKeys, candidates: object) -> tuple[Floats, int]:
    """Return a float64 copy of `scores`, of shape (K,) with no NaN or +inf, and the eligible count.

    `keys` are the K validated candidates, and `candidates` is the caller's object from which they were read.
    """
    candidate_count = len(keys)
    if type(scores) is list and len(scores) == candidate_count:
        try:
            packed = _get_packer(candidate_count)(*scores)
        except struct.error, OverflowError:
            raise _build_conversion_error("a flat list or array of numbers") from None
        # `argmax` would copy a read-only array.
        array = frombuffer(bytearray(packed))
    else:
        if type(scores) is not ndarray or scores.dtype is not _FLOAT64:
            array = _align_and_convert(scores, keys, candidates, "a flat list or array of numbers")
        else:
            array = scores.copy()
        if array.ndim != 1 or len(array) != candidate_count:
            raise ArgumentError(
                f"{candidate_count} candidates need scores of shape ({candidate_count},), got {array.shape}"
            )
        packed = array.tobytes()
    # Only NaN, the infinities and magnitudes above 1e303 have these high bytes, and a search is faster than numpy.
    high_bytes = packed[_HIGH_BYTES]
    if 0x7F in high_bytes or 0xFF in high_bytes:
        reject_nan_scores(array)
        return array, count_eligible(array)
    return array, candidate_count


def validate_member_scores(scores: Any, keys: CandidateKeys, candidates: object) -> Floats:
    """Return a float64 copy of an ensemble's `scores`, of shape (members, K) with no NaN or +inf."""
    if type(scores) in (list, tuple) and any(map(is_pandas_object, scores)):
        scores = [align_labels(row, keys, candidates, "scores") if is_pandas_object(row) else row for row in scores]
    array = _align_and_convert(scores, keys, candidates, "rows of numbers, one for each member")
    if array.shape[1:] != (len(keys),):
        raise ArgumentError(f"{len(keys)} candidates need scores of shape (members, {len(keys)}), got {array.shape}")
    reject_nan_scores(array)
    return array


def reject_nan_scores(scores: Floats) -> None:
    """Raise if `scores`, of any shape, hold NaN or +inf."""
    if scores.size:
        # argmax stops at the first NaN.
        index = scores.argmax()
        if not (score := scores.item(index)) < math.inf:
            raise ArgumentError(
                f"the score of candidate {index % scores.shape[-1]} is {score}; only -inf marks an ineligible item"
            )


def convert_scores(scores: Any) -> Floats | None:
    """Return a C-ordered float64 copy of `scores`, or None if they are not a rectangular array of numbers."""
    try:
        if type(scores) in (list, tuple):
            element_types = set(map(type, scores))
            if element_types == {list} and all(map(_is_scalar, scores[0][:1])):
                width = len(scores[0])
                return frombuffer(bytearray().join(starmap(_get_packer(width), scores))).reshape(len(scores), width)
            if not element_types <= {float, int, ndarray}:
                scores = list(map(_unwrap_array, scores))
        array = np.asarray(_unwrap_array(scores))
        if array.dtype.kind == "O":
            return frombuffer(_get_packer(array.size)(*array.flat)).reshape(array.shape)
        # This includes the extension types of other libraries, such as bfloat16, and excludes strings and times.
        return array.astype(_FLOAT64, "C", casting="same_kind")
    except ArgumentError:
        raise
    except TypeError, ValueError, OverflowError, RuntimeError, struct.error:
        return None


def _is_scalar(value: object) -> bool:
    return not isinstance(value, list | tuple) and getattr(value, "ndim", 0) == 0


def _unwrap_array(values: Any) -> Any:
    if is_tensor(values):
        return convert_tensor(values, "scores")
    # `asarray` would drop the mask of a masked array and expose the values under it.
    return values.tolist() if hasattr(type(values), "filled") else values


def _align_and_convert(scores: Any, keys: CandidateKeys, candidates: object, expected_form: str) -> Floats:
    if is_pandas_object(scores):
        scores = align_labels(scores, keys, candidates, "scores")
    if (array := convert_scores(scores)) is None:
        raise _build_conversion_error(expected_form)
    return array


def _build_conversion_error(expected_form: str) -> ArgumentError:
    return ArgumentError(f"scores must be {expected_form}; -inf marks an ineligible item")


@lru_cache(maxsize=1024)
def _get_packer(count: int) -> Callable[..., bytes]:
    """`struct` is faster than numpy's conversion of a list, and unlike it rejects None and "1.5"."""
    return struct.Struct(f"{count}d").pack


def validate_optional_id(value: object, name: str = "user_id") -> str | None:
    """Return the id as a record stores it, or None for no id: None, "", or a DataFrame's missing value."""
    if type(value) is str and value.isascii():
        return value or None
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        return ids.format_id(value, name) if value else None
    if value is None or (isinstance(value, float) and math.isnan(value)) or is_pandas_missing(value):
        return None
    return ids.format_id(value, name)


def validate_policy(policy: object) -> Policy:
    if not isinstance(policy, Policy):
        raise ArgumentError(f"policy must be a policy, such as Softmax(1.0), got {policy!r}")
    return policy


def validate_slots(slots: object, name: str = "slots") -> int:
    """Validate a number of slots."""
    if isinstance(slots, bool) or not isinstance(slots, int | Integral) or not 1 <= int(slots) <= ids.MAX_CANDIDATES:
        raise ArgumentError(f"{name} must be an integer from 1 to {ids.MAX_CANDIDATES:,}, got {slots!r}")
    return int(slots)


def validate_pinned(pinned: object, slots: int, policy: Policy) -> dict[int, Any]:
    """Return the pinned items in slot order, and check that `policy` can draw the other slots."""
    if pinned is None:
        pinned = {}
    if not isinstance(pinned, dict | Mapping):
        raise ArgumentError(f"pinned must map slot numbers to items, as in {{0: 'x'}}, got {type(pinned).__name__}")
    for slot in pinned:
        if isinstance(slot, bool) or not isinstance(slot, Integral) or not 0 <= int(slot) < slots:
            raise ArgumentError(f"with slots={slots}, a pinned slot must be from 0 to {slots - 1}, got {slot!r}")
    if slots - len(pinned) > 1 and not policy.draws_slates:
        raise ArgumentError(
            f"{type(policy).__name__} draws one slot, got slots={slots}; use PlackettLuce or EpsilonGreedy for a slate"
        )
    if not pinned:
        return {}
    if len(set(ids.format_ids(pinned.values(), "a pinned item"))) < len(pinned):
        raise ArgumentError("one item is pinned to two slots")
    return {int(slot): pinned[slot] for slot in sorted(pinned)}


def validate_features(features: object, keys: CandidateKeys, candidates: object) -> FeatureColumns:
    if not isinstance(features, Mapping) or not all(isinstance(name, str) for name in features):
        raise ArgumentError("features must map names to lists, each with one value for each candidate")
    columns: FeatureColumns = {}
    for name, values in features.items():
        description = f"the feature {name!r}"
        if is_pandas_object(values):
            values = align_labels(values, keys, candidates, description)
        if type(values) is ndarray and values.ndim == 1 and values.dtype.kind == "f":
            columns[name] = np.ascontiguousarray(values, _FLOAT64)
        else:
            columns[name] = ids.as_list(values, description)
        if len(columns[name]) != len(keys):
            raise ArgumentError(f"{description} has {len(columns[name])} values for {len(keys)} candidates")
    return columns


def validate_reward(value: object) -> float:
    if is_tensor(value):
        value = convert_tensor(value, "value").tolist()
    try:
        if isinstance(value, float | int | Real | Decimal | np.bool_) and math.isfinite(number := float(value)):
            return number
    except OverflowError, ValueError:
        pass
    raise ArgumentError(f"the reward's value must be a finite number, got {value!r}")


def validate_timestamp(value: object) -> str:
    """Return RFC 3339 in UTC. A time with no zone is rejected, since a guess would shift every reward's delay."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        elif isinstance(value, Real) and not isinstance(value, bool):
            value = datetime.fromtimestamp(float(value), UTC)
        if isinstance(value, datetime) and value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    except ValueError, OverflowError, OSError:
        pass
    raise ArgumentError(f"timestamp must be a datetime or ISO string with a time zone, or epoch seconds, got {value!r}")
