"""Parses one metric from a `--metric` string, a `[[metric]]` table or a `Metric`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, get_args

from truedraw_audit.core.option_model import format_option_value
from truedraw_audit.core.option_types import DataSource, Duration, RewardMerge, parse_amount, parse_duration
from truedraw_audit.targets.spec import describe_source

_SPEC_PATTERN = re.compile(
    r"(?:(?P<name>[^=:]+)=)?(?P<reward>[^=:/,]+)(?:/(?P<denominator>[^=:/,]+))?(?::(?P<settings>.+))?", re.DOTALL
)
# A larger number without a percent sign, such as 0.5 or 2, is more likely a percentage than a fraction.
_GUARDRAIL_FRACTION_LIMIT = 0.5


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric for `metrics=`: the mean of a reward, or the ratio of two means.

    Attributes:
        reward: The name of reward events, or of a flat log's column.
        name: The name in reports. The default is `reward`, or `reward/denominator`.
        denominator: For a ratio: the name of another metric, of reward events or of a column.
        window: The attribution window, such as "7d". The default is `reward_window`.
        merge: How several events for one slot combine. The default is `reward_merge`.
        lower_is_better: Whether the metric is a cost.
        path: The metric's own reward events: a path, a DataFrame or an Arrow table, or a list of those.
        guardrail: The relative harm that is tolerated, such as "2%" or 0.02.
    """

    reward: str
    name: str | None = field(default=None, kw_only=True)
    denominator: str | None = field(default=None, kw_only=True)
    window: str | timedelta | None = field(default=None, kw_only=True)
    merge: RewardMerge | None = field(default=None, kw_only=True)
    lower_is_better: bool | None = field(default=None, kw_only=True)
    path: DataSource = field(default=None, kw_only=True)
    guardrail: str | float | None = field(default=None, kw_only=True)


type MetricLike = str | Metric


@dataclass(frozen=True, eq=False)
class MetricSpec:
    """A `Metric` with validated values. None means that a key was not given."""

    reward: str
    name: str
    denominator: str | None = None
    window: Duration | None = None
    merge: RewardMerge | None = None
    lower_is_better: bool | None = None
    path: DataSource = None
    guardrail: float | None = None

    @property
    def text(self) -> str:
        """The metric as `--metric` takes it, without credentials."""
        rewards = f"{self.reward}/{self.denominator}" if self.denominator else self.reward
        settings = {
            "window": self.window and self.window.text,
            "merge": self.merge,
            "lower_is_better": None if self.lower_is_better is None else str(self.lower_is_better).lower(),
            "guardrail": None if self.guardrail is None else f"{100 * self.guardrail:g}%",
            "path": None if self.path is None else describe_source(self.path),
        }
        settings_text = ",".join(f"{key}={value}" for key, value in settings.items() if value)
        head = rewards if self.name == rewards else f"{self.name}={rewards}"
        return f"{head}:{settings_text}" if settings_text else head


def _parse_name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a non-empty string")
    return value.strip()


def _parse_merge(value: object) -> object:
    if value not in get_args(RewardMerge):
        raise ValueError(f"must be one of {', '.join(get_args(RewardMerge))}")
    return value


def _parse_boolean(value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("must be true or false")
    return str(value).lower() == "true"


def _parse_guardrail(value: object) -> float:
    amount = parse_amount(value)
    if amount.value < 0:
        raise ValueError("must not be negative: it is the tolerated harm, such as 2%")
    if not amount.is_percentage and amount.value >= _GUARDRAIL_FRACTION_LIMIT:
        raise ValueError(f"needs a percent sign, as in {amount.value:g}%")
    return amount.value


_SETTING_PARSERS: dict[str, Callable[[Any], object]] = {
    "window": parse_duration,
    "merge": _parse_merge,
    "lower_is_better": _parse_boolean,
    "path": lambda path: path,
    "guardrail": _parse_guardrail,
}
_PARSERS = dict.fromkeys(("reward", "name", "denominator"), _parse_name) | _SETTING_PARSERS


def parse_metric(metric: object) -> MetricSpec:
    """Parse a string, a `Metric`, or a mapping with the fields of `Metric`.

    Raises:
        ValueError: The syntax, a key or a value is invalid. The message starts with the metric.
    """
    if isinstance(metric, Metric):
        metric = {metric_field.name: getattr(metric, metric_field.name) for metric_field in fields(metric)}
    if not isinstance(metric, str | Mapping):
        raise ValueError(f"must be a string or a Metric, got {format_option_value(metric)}")
    label = metric if isinstance(metric, str) else metric.get("name") or metric.get("reward") or ""
    try:
        return _parse_values(_split_text(metric) if isinstance(metric, str) else metric)
    except ValueError as error:
        raise ValueError(f"{format_option_value(label)}: {error}") from None


def _split_text(text: str) -> dict[str, str | None]:
    match = _SPEC_PATTERN.fullmatch(text.strip())
    if not match:
        raise ValueError("expected [NAME=]REWARD[/REWARD][:key=value,...]")
    settings: dict[str, str] = {}
    for part in match["settings"].split(",") if match["settings"] else ():
        key, separator, value = (token.strip() for token in part.partition("="))
        key = key.replace("-", "_")
        if key not in _SETTING_PARSERS and next(reversed(settings), None) == "path":
            # A path may contain commas and equals signs, as partition directories do.
            settings["path"] += f",{part}"
        elif key not in _SETTING_PARSERS:
            raise ValueError(f"unknown key {format_option_value(key)}; the keys are {', '.join(_SETTING_PARSERS)}")
        elif key in settings or not (value or (key == "lower_is_better" and not separator)):
            raise ValueError(f"give {key} once, as {key}=VALUE")
        else:
            settings[key] = value or "true"
    return {key: match[key] for key in ("name", "reward", "denominator")} | settings


def _parse_values(raw_values: Mapping[str, object]) -> MetricSpec:
    values: dict[str, Any] = {}
    for raw_key, value in raw_values.items():
        key = raw_key.replace("-", "_")
        if key not in _PARSERS:
            raise ValueError(f"unknown key {raw_key!r}; the keys are {', '.join(_PARSERS).replace('_', '-')}")
        try:
            if value is not None:
                values[key] = _PARSERS[key](value)
        except ValueError as error:
            raise ValueError(f"{raw_key} {error}, got {format_option_value(value)}") from None
    if "reward" not in values:
        raise ValueError("reward is required")
    values.setdefault("name", "/".join(filter(None, [values["reward"], values.get("denominator")])))
    return MetricSpec(**values)
