"""Scores to probabilities. The SDK draws with these formulas and the auditor recomputes with them."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from truedraw.errors import ConfigurationError
from truedraw.policies.base import Policy
from truedraw.policies.ensemble import Ensemble
from truedraw.policies.epsilon_greedy import EpsilonGreedy
from truedraw.policies.explicit import Explicit
from truedraw.policies.softmax import PlackettLuce, Softmax

__all__ = ["KINDS", "Ensemble", "EpsilonGreedy", "Explicit", "PlackettLuce", "Policy", "Softmax", "from_record"]

KINDS: Mapping[str, type[Policy]] = {policy.kind: policy for policy in (EpsilonGreedy, Softmax, PlackettLuce, Explicit)}


def from_record(record: Mapping[str, Any]) -> Policy:
    """Build the policy that a record's `policy` object describes. A null setting takes its default.

    Raises:
        ConfigurationError: The kind is unknown, or a setting is unknown, missing or invalid.
    """
    settings = {key: value for key, value in record.items() if value is not None}
    kind = settings.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise ConfigurationError(f"unknown policy kind {kind!r}; the kinds are {', '.join(KINDS)}")
    defaults = {setting.name: setting.default for setting in fields(KINDS[kind])}
    if unknown_names := [key for key in settings if key not in defaults]:
        raise ConfigurationError(
            f"{kind} has no setting {unknown_names[0]!r}; it takes {', '.join(defaults) or 'none'}"
        )
    required_names = [name for name, default in defaults.items() if default is MISSING]
    if missing_names := [name for name in required_names if name not in settings]:
        raise ConfigurationError(f"{kind} needs the setting {missing_names[0]!r}")
    return KINDS[kind](**settings)
