"""Parses target specifications: `[NAME=]KIND[:key=value,...]`, or the equivalent Python objects."""

import re
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from truedraw.errors import ConfigurationError
from truedraw.policies import KINDS, Ensemble, EpsilonGreedy, Policy, from_record
from truedraw_audit.core.arrays import Array
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import redact
from truedraw_audit.core.policy_records import format_policy_spec

TARGET_KINDS = ("uniform", "greedy", *KINDS, "table", "column")

_SPEC_PATTERN = re.compile(r"(?:(?P<name>[^=:]+)=)?(?P<kind>[^=:]+)(?::(?P<settings>.*))?", re.DOTALL)
_SETTING_SEPARATOR = re.compile(r",(?=\s*[\w-]+\s*=)")
_PATH_KEYS = ("scores", "path")
_KNOWN_KEYS = {"by", "ignore", *_PATH_KEYS, *(setting.name for kind in KINDS.values() for setting in fields(kind))}


@dataclass(frozen=True, eq=False)
class PolicyTarget:
    """A policy on the logged scores, or on `scores`: a path, a DataFrame, an Arrow table or a function of `Requests`.

    A function returns one result per request: a score for each logged candidate, a mapping of item to score to
    supply its own candidates, or None where it can't score that request.
    """

    policy: Policy
    scores: Any = None
    name: str | None = None


@dataclass(frozen=True, eq=False)
class TableTarget:
    """Probabilities given as data.

    A path or a DataFrame with `item_id`, `probability` and optional `position` has one distribution for all requests.
    A numpy array of shape (rows, items) or (rows, items, positions) has one for each row of an in-memory flat log.
    """

    table: Any
    name: str | None = None


@dataclass(frozen=True, eq=False)
class TargetSpec:
    kind: str
    # The specification in the syntax of `--target`, without credentials.
    text: str
    name: str
    policy: Policy | None = None
    scores: Any = None
    table: Any = None
    column: str | None = None
    # Shape (rows, items) or (rows, items, positions).
    array: Array | None = None
    items: int | None = None
    # For `--propensities`: the fields listed under `by`.
    count_fields: tuple[str, ...] = ()


type TargetLike = str | Policy | PolicyTarget | TableTarget | Array


def parse_target(target: TargetLike, option: str = "--target") -> TargetSpec:
    """Parse one target. `option` is the flag to name in an `AuditError`."""
    if isinstance(target, Policy):
        target = PolicyTarget(target)
    if isinstance(target, np.ndarray):
        target = TableTarget(target)
    if isinstance(target, TableTarget) and isinstance(target.table, np.ndarray):
        return TargetSpec(kind="array", text="<ndarray>", name=target.name or "array", array=target.table)
    if isinstance(target, TableTarget):
        text = f"table:path={describe_source(target.table)}"
        return TargetSpec(kind="table", text=text, name=target.name or "table", table=target.table)
    if isinstance(target, PolicyTarget):
        if isinstance(target.policy, Ensemble) or not isinstance(target.policy, Policy):
            raise AuditError("PolicyTarget.policy must take one score per candidate; for an ensemble, use Explicit()")
        if isinstance(target.scores, np.ndarray):
            raise AuditError("PolicyTarget.scores can't be an array; pass policy.probabilities(scores) as the target")
        text = format_policy_spec(target.policy)
        if target.scores is not None:
            text += f"{',' if ':' in text else ':'}scores={describe_source(target.scores)}"
        kind = target.policy.kind
        return TargetSpec(kind=kind, text=text, name=target.name or kind, policy=target.policy, scores=target.scores)
    if not isinstance(target, str):
        raise AuditError(
            f"a target must be a string, a policy, a numpy array, a PolicyTarget or a TableTarget, got "
            f"{type(target).__name__}"
        )
    try:
        return _parse_text(target)
    except ConfigurationError as error:
        raise AuditError(f"{option} {redact(target)}: {error}") from None


def parse_targets(targets: list[TargetLike]) -> list[TargetSpec]:
    """Parse targets and give them distinct names. Unnamed ones of one kind get their full text, or a number."""
    specs = [parse_target(target) for target in targets]
    array_indices = [index for index, spec in enumerate(specs) if spec.name == spec.kind == "array"]
    if len(array_indices) > 1:
        for number, index in enumerate(array_indices, 1):
            specs[index] = replace(specs[index], name=f"array{number}")
    names = [spec.name for spec in specs]
    specs = [
        replace(spec, name=spec.text) if names.count(spec.name) > 1 and spec.name == spec.kind else spec
        for spec in specs
    ]
    names = [spec.name for spec in specs]
    if duplicate_names := [name for name in names if names.count(name) > 1 or name == "logger"]:
        raise AuditError(
            f"the target name {duplicate_names[0]!r} is already in use; set another with NAME=KIND:key=value"
        )
    return specs


def describe_source(source: object) -> str:
    """Return a path without credentials, or a placeholder such as `<DataFrame>`."""
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        return redact(str(source))
    return f"<{getattr(source, '__name__', type(source).__name__)}>"


def split_settings(text: str | None) -> dict[str, str]:
    """Parse `key=value,...`. Raises `ConfigurationError` for a repeated key or a missing value."""
    settings: dict[str, str] = {}
    for part in _SETTING_SEPARATOR.split(text) if text else ():
        key, _, value = (token.strip() for token in part.partition("="))
        key = key.replace("-", "_")
        previous_key = next(reversed(settings), "")
        if previous_key in _PATH_KEYS and key not in _KNOWN_KEYS:
            # A path may contain commas and equals signs, as partition directories do.
            settings[previous_key] += f",{part}"
        elif not value or key in settings:
            raise ConfigurationError(f"give {redact(key)!r} once, as key=value")
        else:
            settings[key] = value
    return settings


def _parse_text(text: str) -> TargetSpec:
    match = _SPEC_PATTERN.fullmatch(text.strip())
    if not match or match["kind"].strip() not in TARGET_KINDS:
        raise ConfigurationError(
            f"expected [NAME=]KIND[:key=value,...], where KIND is one of {', '.join(TARGET_KINDS)}"
        )
    kind = match["kind"].strip()
    settings = split_settings(match["settings"])
    spec = TargetSpec(kind=kind, text=redact(text[match.start("kind") :].strip()), name=(match["name"] or kind).strip())
    if kind == "table":
        return replace(spec, table=_get_only_setting(settings, kind, "path"))
    if kind == "column":
        return replace(spec, column=_get_only_setting(settings, kind, "name"))
    scores = settings.pop("scores", None)
    if kind == "uniform" and scores is None:
        items = _get_only_setting(settings, kind, "items") if settings else None
        if items is not None and not (items.isdecimal() and 0 < int(items) < 2**53):
            raise ConfigurationError(f"items must be a positive integer, got {items!r}")
        return replace(spec, items=int(items) if items else None)
    if kind in ("uniform", "greedy"):
        if settings:
            raise ConfigurationError(f"{kind} has no setting {next(iter(settings))!r} here; it takes scores")
        return replace(spec, policy=EpsilonGreedy(float(kind == "uniform")), scores=scores)
    if kind == "explicit" and scores is None:
        raise ConfigurationError("explicit needs scores=PATH, a file of probabilities")
    policy = from_record({key: _parse_setting_value(value) for key, value in settings.items()} | {"kind": kind})
    return replace(spec, policy=policy, scores=scores)


def _get_only_setting(settings: dict[str, str], kind: str, key: str) -> str:
    if list(settings) != [key]:
        raise ConfigurationError(f"{kind} takes one setting, as in {kind}:{key}=...")
    return settings[key]


def _parse_setting_value(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def parse_propensities(text: str) -> TargetSpec:
    """Parse `--propensities`: `counts`, `uniform`, or a table or a policy that specifies the logging policy."""
    kind, _, settings_text = (part.strip() for part in text.partition(":"))
    try:
        settings = split_settings(settings_text)
        if "ignore" in settings:
            raise ConfigurationError("ignore= was removed, as item attributes and outcomes are now detected; omit it")
        if kind == "counts":
            if set(settings) - {"by"}:
                raise ConfigurationError("counts takes by=FIELD+FIELD")
            count_fields = _split_fields(settings.get("by", ""))
            return TargetSpec(kind, text, kind, count_fields=count_fields)
        if kind not in ("uniform", "table", *KINDS):
            raise ConfigurationError(
                f"expected counts, uniform, table:path=PATH or the logging policy: {', '.join(KINDS)}"
            )
    except ConfigurationError as error:
        raise AuditError(f"--propensities {redact(text)}: {error}") from None
    return parse_target(f"{kind}:{','.join(f'{key}={value}' for key, value in settings.items())}", "--propensities")


def _split_fields(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split("+")))
