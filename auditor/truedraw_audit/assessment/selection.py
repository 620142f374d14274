"""What a run estimates: the role of each target, its weighting and the primary estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from truedraw_audit.aggregates.weighted_batch import LOGGING_POLICY_INDEX, Estimand
from truedraw_audit.aggregates.weightings import PREFIX, Weighting
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.estimators import Estimator
from truedraw_audit.estimators.doubly_robust import SNDR
from truedraw_audit.estimators.inference import EstimandFit


@dataclass(frozen=True)
class TargetRoles:
    """The roles of `EvaluationPlan.targets`, by index. The user's targets come first."""

    target_count: int
    baseline: int = LOGGING_POLICY_INDEX
    # The greedy policy on the logged scores. Targets are compared with it, but it has no report of its own.
    greedy: int | None = None

    @property
    def checked(self) -> list[int]:
        """The targets that the checks run on: the user's, then a named baseline."""
        named_baselines = [] if self.baseline == LOGGING_POLICY_INDEX else [self.baseline]
        return [*range(self.target_count), *named_baselines]


@dataclass(frozen=True)
class EstimatorSelection:
    target_roles: TargetRoles
    # The targets that can't evaluate some rows.
    targets_with_exclusions: frozenset[int]
    # The policies whose estimands include the reward model's terms.
    targets_with_model: frozenset[int]
    # Whether the user supplied predictions or a regressor.
    has_user_model: bool
    # Whether the user declared the weighting, and with it a click model.
    is_weighting_declared: bool
    weightings: Mapping[int, Weighting] = field(default_factory=dict)
    # The effective events under prefix weights, for the targets that fell back to another weighting.
    prefix_events: Mapping[int, float] = field(default_factory=dict)
    # Why SNIPS is the primary estimator although the user supplied a reward model.
    reward_model_rejection_reason: str | None = None

    @classmethod
    def from_results(cls, results: PassResults, target_roles: TargetRoles) -> Self:
        """Return the selection for a log of one slot, where all weightings are equal."""
        plan = results.evaluation_plan
        has_user_model = bool(results.options.predictions or results.options.model)
        model_candidates = [LOGGING_POLICY_INDEX, *range(len(plan.targets))] if has_user_model else target_roles.checked
        return cls(
            target_roles=target_roles,
            targets_with_exclusions=frozenset(index for index, counts in results.profile.exclusions.items() if counts),
            targets_with_model=frozenset(
                index for index in model_candidates if plan.get_policy(index).has_full_distribution
            ),
            has_user_model=has_user_model,
            is_weighting_declared=results.options.weighting is not None,
        )

    def with_weightings(self, weightings: Mapping[int, Weighting]) -> Self:
        return replace(self, weightings={**self.weightings, **weightings})

    def get_weighting(self, target: int) -> Weighting:
        return self.weightings.get(target, PREFIX)

    def is_conditional(self, target: int) -> bool:
        """Whether a policy's estimate rests on a click model that the user has not declared."""
        has_assumption = target in self.weightings and self.weightings[target].assumption is not None
        return has_assumption and not self.is_weighting_declared

    def get_estimand(
        self, target: int, paired_with: int = LOGGING_POLICY_INDEX, metric: int = PRIMARY_METRIC_INDEX
    ) -> Estimand:
        """Return a policy's estimand on the rows that both it and the policy `paired_with` can evaluate."""
        excluding = tuple(sorted({target, paired_with} & self.targets_with_exclusions))
        uses_model = metric == PRIMARY_METRIC_INDEX and target in self.targets_with_model
        # The logging policy's weights are all 1, so a weighting affects only its model terms.
        weighted_target = paired_with if target == LOGGING_POLICY_INDEX and uses_model else target
        return Estimand(target, self.get_weighting(weighted_target), excluding, uses_model, metric)

    def get_estimand_pair(
        self, first: int, second: int, metric: int = PRIMARY_METRIC_INDEX
    ) -> tuple[Estimand, Estimand]:
        """Return the estimands of two policies on the rows that they share."""
        return self.get_estimand(first, second, metric), self.get_estimand(second, first, metric)

    def select_primary_estimator(self, *fits: EstimandFit) -> Estimator:
        """Return SNDR if the user's reward model is accepted and applies to all of `fits`, or else a model-free one.

        The default reward model hardly reduces the variance of SNIPS, so it never makes SNDR the primary estimator.
        """
        is_model_accepted = self.has_user_model and not self.reward_model_rejection_reason
        return (
            SNDR if is_model_accepted and all(fit.can_compute(SNDR) for fit in fits) else fits[0].model_free_estimator
        )
