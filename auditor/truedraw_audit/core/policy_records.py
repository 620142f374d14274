"""Parses and formats the policies in a log's records."""

from dataclasses import fields
from functools import lru_cache

import orjson

from truedraw.policies import KINDS, Policy, from_record


@lru_cache(maxsize=4096)
def parse_logged_policy(text: str | None) -> Policy | None:
    """Parse a record's `policy` JSON. Return None if this release can't recompute that policy."""
    try:
        record = orjson.loads(text or "")
        known_keys = {"kind", *(setting.name for setting in fields(KINDS[record["kind"]]))}
        return from_record({key: value for key, value in record.items() if key in known_keys})
    except ValueError, KeyError, TypeError, AttributeError:
        return None


def format_policy_spec(policy: Policy) -> str:
    """Format `policy` in the syntax of `--target`."""
    settings = policy.to_record()
    kind: str = settings.pop("kind")
    settings_text = ",".join(f"{key}={str(value).removesuffix('.0')}" for key, value in settings.items())
    return f"{kind}:{settings_text}" if settings_text else kind
