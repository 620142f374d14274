"""The result of `plan()`."""

from typing import override

from pydantic import Field

from truedraw_audit.core.formatting import (
    format_approximate_count,
    format_day_count,
    format_list,
    format_number,
    format_percent,
)
from truedraw_audit.reports import labels
from truedraw_audit.reports.blocks import Block, Cell, Paragraph, Row, Section, build_table
from truedraw_audit.reports.findings import ScopedFinding, build_findings_section
from truedraw_audit.reports.log_models import LogReport
from truedraw_audit.reports.models import Estimate, FrozenModel, Number
from truedraw_audit.reports.result import Result
from truedraw_audit.reports.sections import build_assumptions_section, describe_log_size

# A smaller unsupported mass is rounding error.
_MIN_DISPLAYED_MASS = 1e-6


class Setting(FrozenModel):
    """A candidate logging policy, with the sample size that it needs and its cost in reward."""

    # The policy in `--target` syntax and as SDK code. Both may be None for the current logging policy. A challenger
    # has no `spec`, and for slates no `code`.
    spec: str | None
    code: str | None
    # Whether this is the current logging policy.
    today: bool
    # For a challenger: the fraction of the requests that the target itself serves.
    challenger_fraction: float | None = None
    # The target's effective sample size, as a fraction of the decisions.
    ess_share: Number
    # The unsupported mass of the target or the baseline. If it is too large, `decisions` is None.
    uncovered: Number
    decisions: int | None
    days: Number
    # The minimum lift detectable within the plan's limit.
    detectable_lift: Number
    # With guardrails: the metric that needs the most decisions.
    limiting_metric: str | None = None
    # The fraction of the shown items that would differ from the current policy's.
    changed: Number
    # The fraction of the current reward that is lost: an estimate, if the log supports one, and the worst case.
    cost: Estimate | None
    worst_cost: Number


_NO_SETTING = Setting.model_validate(dict.fromkeys(Setting.model_fields) | {"today": False})


class WeightingPlan(FrozenModel):
    """The best setting under one slate weighting."""

    name: str
    assumption: str | None
    # The fraction of the baseline's value that a lift must exceed.
    margin: float
    # The cheapest within the time limit, or else the fastest. None if no setting detects any lift.
    setting: Setting | None


class Plan(Result):
    """Candidate logging policies, each with the sample size that it needs and its cost in reward."""

    log: LogReport
    # None if no target was given, in which case the plan is for the worst-case target.
    target: str | None
    baseline: str
    weighting: str | None
    # With `--metric`: the primary metric, and the guardrails that must pass for `power` to count a success.
    metric: str | None = None
    guardrails: list[str] = Field(default=[])
    # The denominator of relative lifts.
    baseline_value: Number = None
    # The lift to detect, in units of reward.
    lift: Number = None
    # The fraction of the slots in which the target and the baseline differ.
    difference: Number = None
    # For slates: the fraction of the baseline's value that a lift must exceed under `weighting`.
    margin: Number = None
    power: float
    per_day: Number = None
    # The limit on logging. If the traffic rate is unknown, `days` is None and the limit is the current log's size.
    days: float | None = None
    most_decisions: Number = None
    max_cost: float
    settings: list[Setting]
    # For a target with its own scores: the current policy, with the target on a fraction of the requests.
    challengers: list[Setting] = Field(default=[])
    # For slates with no declared weighting: each applicable one, from the weakest assumption to the strongest.
    weightings: list[WeightingPlan] = Field(default=[])
    # None if no setting meets the limits, or if the current log is already conclusive.
    recommended: Setting | None = None
    assumptions: list[str]

    @override
    def _build_sections(self, verbose: bool) -> list[Section]:
        sections = [self._build_settings_section()] if self.settings else []
        if self.weightings:
            sections.append(self._build_weightings_section())
        return [
            *sections,
            build_findings_section(map(ScopedFinding, self.findings), verbose=verbose),
            build_assumptions_section(list(map(Paragraph, self.assumptions)), title="What this plan can't know"),
            Section("log", "Log", [Paragraph(self._describe_log(), label=self.log.source)]),
        ]

    def _build_settings_section(self) -> Section:
        baseline = "the current logging policy" if self.baseline == "logger" else self.baseline
        unit = f"in {self.metric}" if self.metric else f"per {self.log.unit}"
        title = (
            f"To detect {self._format_lift(self.lift)} ({format_number(self.lift, signed=True)} {unit}) "
            f"over {baseline}{describe_guardrails(self)}, with {labels.format_level(self.power)} power at "
            f"{labels.format_level(self.options.confidence)} confidence"
        )
        table = build_table([self._build_setting_row(setting) for setting in (*self.settings, *self.challengers)])
        definitions = {
            "ESS": f"the target's effective sample size, as a fraction of the {self.log.unit}s",
            "Detects": f"the minimum detectable lift {describe_limit(self)}",
            "Limited by": "the metric that needs the most data",
            "Reward": "the change from the current policy while the setting runs",
            "Unsupported": "the choices that the setting would never make",
        }
        legend = ["* recommended."] if self.recommended else []
        legend += [f"{header}: {definitions[header]}." for header in table.headers if header in definitions]
        blocks: list[Block] = [table, Paragraph(" ".join(legend), style="skipped")]
        return Section("estimates", title, blocks)

    def _build_weightings_section(self) -> Section:
        rows: list[Row] = []
        for weighting in self.weightings:
            margin = format_percent(weighting.margin) if weighting.margin else ""
            setting_row = self._build_setting_row(weighting.setting or _NO_SETTING)
            rows.append({"Weighting": weighting.name, "Margin": margin, **setting_row})
        assumptions = [
            f"{weighting.name} assumes that {weighting.assumption}."
            for weighting in self.weightings
            if weighting.assumption
        ]
        legend = " ".join(["Margin: the size that a lift, and a guardrail's tolerance, must exceed.", *assumptions])
        blocks: list[Block] = [build_table(rows), Paragraph(legend, style="skipped")]
        return Section("estimates", "The best setting under each --weighting", blocks)

    def _build_setting_row(self, setting: Setting) -> Row:
        name = f"current: {setting.spec or 'as logged'}" if setting.today else setting.spec or ""
        if setting.challenger_fraction:
            name = f"challenger on {format_percent(setting.challenger_fraction)} of requests"
        decision_count = "never" if setting.decisions is None else format_approximate_count(setting.decisions)
        has_unsupported_mass = (setting.uncovered or 0) > _MIN_DISPLAYED_MASS
        return {
            "Setting": Cell(f"{name} *", "pass") if setting == self.recommended else name,
            "ESS": "" if setting.ess_share is None else format_percent(setting.ess_share, precise=True),
            f"{self.log.unit.capitalize()}s": decision_count,
            "Days": "" if setting.days is None else format_day_count(setting.days),
            "Detects": self._format_lift(setting.detectable_lift),
            "Limited by": setting.limiting_metric or "",
            "Reward": _format_reward_change(setting),
            "Unsupported": format_percent(setting.uncovered, precise=True) if has_unsupported_mass else "",
        }

    def _format_lift(self, lift: float | None) -> str:
        if lift is None:
            return ""
        if self.baseline_value:
            return format_percent(lift / abs(self.baseline_value), signed=True)
        return format_number(lift, signed=True)

    def _describe_log(self) -> str:
        parts = [describe_log_size(self.log)]
        if self.per_day:
            parts.append(f"planned for {format_approximate_count(self.per_day)} a day")
        parts.append(f"mean reward {format_number(self.log.mean_reward, precise=True)}")
        return " ".join(["; ".join(parts) + ".", *self.log.notes])


def describe_guardrails(plan: Plan) -> str:
    """Return a phrase such as " and pass the guardrail on click", or an empty string if there is none."""
    noun = "guardrails" if len(plan.guardrails) > 1 else "guardrail"
    return f" and pass the {noun} on {format_list(plan.guardrails)}" if plan.guardrails else ""


def describe_limit(plan: Plan) -> str:
    """Return the plan's limit on logging as a phrase, such as "within 14 days"."""
    if not plan.days:
        return "in a log of this size"
    return f"within {plan.days:g} {'day' if plan.days == 1 else 'days'}"


def _format_reward_change(setting: Setting) -> str:
    if setting.today or setting is _NO_SETTING:
        return ""
    cost = setting.cost
    if cost and cost.value is not None and cost.low is not None and cost.high is not None:
        format_spec = "+.1%" if cost.high - cost.low < 0.03 else "+.0%"
        return f"{-cost.value:{format_spec}} ({-cost.high:{format_spec}} to {-cost.low:{format_spec}})"
    if setting.worst_cost is not None:
        return f"at worst {format_percent(-setting.worst_cost, signed=True)}"
    return f"unknown; {format_percent(setting.changed, precise=True)} changed"
