"""`different-target`: a backtest's target is not the policy that the treatment served."""

from truedraw_audit.checks.base import Check, CheckResult, Thresholds
from truedraw_audit.core.formatting import format_list
from truedraw_audit.core.policy_records import format_policy_spec
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.targets.slate_probabilities import to_slate_policy

# A limit that fewer decisions have may be absent from the other arm by chance.
_MIN_LIMIT_FRACTION = 0.05


def _find_exclusive_limits(arm: PassResults, other_arm: PassResults) -> list[str]:
    """Return the diversity limits that are common in `arm` and absent from `other_arm`, as "name=value"."""
    return [
        f"{name}={value}"
        for (name, value), count in sorted(arm.surface.diversity_limits.items())
        if count > _MIN_LIMIT_FRACTION * arm.surface.selected_count
        and (name, value) not in other_arm.surface.diversity_limits
    ]


def _compare_diversity_rules(control: PassResults, treatment: PassResults) -> CheckResult | None:
    # Flat rows don't state the rule that they were drawn under.
    if "flat" in (control.format, treatment.format):
        return None
    limits_by_arm = {
        "control": _find_exclusive_limits(control, treatment),
        "treatment": _find_exclusive_limits(treatment, control),
    }
    clauses = [f"only the {arm} has {format_list(limits, 3)}" for arm, limits in limits_by_arm.items() if limits]
    if not clauses:
        return None
    return CheckResult(
        "warn",
        f"The target obeys the control's diversity rule, but {', and '.join(clauses)}.",
        cause="diversity-rule",
        next_step="Backtest arms that have the same rule: the estimate omits the effect of changing it.",
    )


def check_arms(control: PassResults, treatment: PassResults, thresholds: Thresholds) -> CheckResult:
    if rule_result := _compare_diversity_rules(control, treatment):
        return rule_result
    target = control.specs[0]
    if target.policy is None:
        return CheckResult("skipped", "The target is not a policy on scores.")
    if target.scores is None and treatment.has_model_version_outside(control):
        text = "The treatment ran another model version, but the target uses the control's scores."
        return CheckResult("warn", text, next_step="Give the target that model's scores=PATH.")
    served = treatment.get_single_policy()
    # Explicit probabilities can come from any policy.
    is_comparable = served is not None and "explicit" not in (served.kind, target.policy.kind)
    if served and is_comparable and to_slate_policy(served) != to_slate_policy(target.policy):
        text = (
            f"The treatment's records state {format_policy_spec(served)}, but the target is "
            f"{format_policy_spec(target.policy)}."
        )
        return CheckResult("warn", text, next_step="Omit --target to use the recorded policy.")
    return CheckResult("pass", "The treatment's records don't contradict the target.")


CHECK = Check(
    "different-target",
    "backtest",
    purpose="Tests that a backtest's target is the policy that the treatment served. If not, a difference is expected.",
    rule=(
        "It warns where the treatment's records state another policy, model version or diversity limit than the "
        "target has."
    ),
    causes="A --target with other parameters, or one that uses the control's scores for a new model.",
    remediation="Omit --target to use the recorded policy, and give a new model's scores with --scores.",
    check_arms=check_arms,
)
