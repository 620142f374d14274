"""Validation of constructor arguments, so that an invalid one fails at start-up and not in a request.

Each function returns the value as a built-in type, or raises a `ConfigurationError` that names the parameter `name`.
"""

import math
import os
from numbers import Real

from truedraw.errors import ConfigurationError


def resolve_salt(salt: str | bytes | None) -> bytes:
    """Return `salt` as bytes; for None, the environment's `TRUEDRAW_SALT` or else a random value."""
    if salt is None:
        salt = os.environ.get("TRUEDRAW_SALT") or os.urandom(32)
    if not isinstance(salt, str | bytes) or not salt:
        raise ConfigurationError("salt must be a non-empty string or bytes")
    return salt.encode(errors="surrogateescape") if isinstance(salt, str) else salt


def validate_fraction(name: str, value: object) -> float:
    number = _to_float(value)
    if not 0 <= number <= 1:
        raise ConfigurationError(f"{name} must be a number from 0 to 1, got {value!r}")
    return number


def validate_positive(name: str, value: object) -> float:
    number = _to_float(value)
    if not 0 < number < math.inf:
        raise ConfigurationError(f"{name} must be a finite number greater than 0, got {value!r}")
    return number


def validate_non_negative(name: str, value: object) -> float:
    number = _to_float(value)
    if not 0 <= number < math.inf:
        raise ConfigurationError(f"{name} must be a finite number of at least 0, got {value!r}")
    return number


def validate_count(name: str, value: object) -> int:
    number = _to_float(value)
    if not (1 <= number <= 2**53 and number.is_integer()):
        raise ConfigurationError(f"{name} must be an integer of at least 1, got {value!r}")
    return int(number)


def _to_float(value: object) -> float:
    """Return `value` as a float, or NaN, which fails every range check, if it is not a real number."""
    try:
        return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        return math.nan
