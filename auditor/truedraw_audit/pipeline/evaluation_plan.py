"""Builds the third pass's inputs from the profile: the policies, the reward model and the clustering."""

import numpy as np

from truedraw_audit.aggregates.profile import Profile, ProfilePlan
from truedraw_audit.aggregates.weighted_batch import Clustering, EvaluationPlan
from truedraw_audit.aggregates.weightings import PositionBasedWeighting
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.joins.filters import get_context_key
from truedraw_audit.pipeline.job import Job
from truedraw_audit.pipeline.target_resolution import MAX_SLOTS, TargetResolver
from truedraw_audit.reward_models.array_predictions import ArrayPredictionModel
from truedraw_audit.reward_models.base import RewardModel
from truedraw_audit.reward_models.features import FeatureExtractor
from truedraw_audit.reward_models.item_means import ItemMeanModel
from truedraw_audit.reward_models.regression import CrossFittedModel
from truedraw_audit.reward_models.request_predictions import RequestPredictionModel
from truedraw_audit.targets.base import ObservedCatalog
from truedraw_audit.targets.empirical import EmpiricalPolicy
from truedraw_audit.targets.logging_policy import LoggingPolicy

# The default reward model shrinks an item's mean by as many rows as hold this many rewarded events.
_PRIOR_EVENTS = 5


def build_evaluation_plan(job: Job, resolver: TargetResolver, plan: ProfilePlan, profile: Profile) -> EvaluationPlan:
    """Return the plan for the rows that the profile pass found valid.

    Raises:
        AuditError: If slates are longer than `MAX_SLOTS`, or `--cluster-by` needs timestamps that the log lacks.
    """
    item_count = len(resolver.dictionaries["item"])
    if not profile.row_counts.used:
        return EvaluationPlan(
            logging_policy=plan.logging_policy or LoggingPolicy(),
            targets=plan.targets,
            reward_model=None,
            row_count=0,
            slot_count=1,
            clustering=None,
            has_dependent_rows=False,
            item_row_counts=np.zeros(item_count),
        )
    if (slot_count := len(profile.items)) > MAX_SLOTS:
        raise AuditError(
            f"the log has slates of over {MAX_SLOTS} slots, which is the limit; evaluate fewer with --slots"
        )
    item_totals = profile.get_item_totals(_count_positions(resolver))
    item_row_counts = np.bincount(item_totals.item, item_totals.row_count, item_count).astype(np.float64)
    for array in resolver.sources.item_arrays:
        resolver.align_array(array).validate_items(item_row_counts, resolver.dictionaries["item"])
    eligible_counts = profile.eligible_count_range
    catalog = ObservedCatalog(item_row_counts, (eligible_counts.low, eligible_counts.high) if eligible_counts else None)
    needs_model = any(target.has_full_distribution for target in plan.targets)
    return EvaluationPlan(
        logging_policy=plan.logging_policy or _build_empirical_policy(profile),
        targets=tuple(target.with_catalog(catalog) for target in plan.targets),
        reward_model=_build_reward_model(job, resolver, profile) if needs_model else None,
        row_count=profile.row_counts.used,
        slot_count=slot_count,
        clustering=_select_clustering(job, resolver, profile),
        has_dependent_rows=bool(profile.row_counts.shared_request or resolver.surface.user_id_count),
        item_row_counts=item_row_counts,
        metric_count=len(profile.metrics),
    )


def build_feature_extractor(job: Job, resolver: TargetResolver) -> FeatureExtractor:
    """A flat log's other columns may be outcomes, so a model sees only those that `--feature` names."""
    feature_names = tuple(filter(None, map(get_context_key, job.options.features)))
    is_restricted = feature_names or resolver.sources.log.format == "flat"
    return FeatureExtractor(resolver.is_flat, feature_names if is_restricted else None)


def _count_positions(resolver: TargetResolver) -> int:
    return len(resolver.dictionaries["position"]) if "position" in resolver.dictionaries else 1


def _build_empirical_policy(profile: Profile) -> EmpiricalPolicy:
    groups = profile.count_groups
    cells = profile.count_cells
    assert groups and cells
    return EmpiricalPolicy(groups.keys, groups.sums[:, 0], cells.keys, cells.sums[:, 0])


def _build_reward_model(job: Job, resolver: TargetResolver, profile: Profile) -> RewardModel:
    rewards = profile.metrics[PRIMARY_METRIC_INDEX].rewards
    if (predictions := resolver.sources.predictions) is not None:
        return ItemMeanModel.from_item_values(predictions, resolver.dictionaries, resolver.is_flat, resolver.slot_count)
    if (array := resolver.sources.prediction_array) is not None:
        return ArrayPredictionModel.from_aligned_array(resolver.align_array(array), rewards.pooled.mean)
    if job.predictions is not None:
        return RequestPredictionModel(rewards.pooled.mean)
    if job.regressor is not None and profile.sample is not None:
        feature_extractor = build_feature_extractor(job, resolver)
        return CrossFittedModel.fit(job.model_name, job.regressor, feature_extractor, profile.sample.to_table())
    position_count = _count_positions(resolver)
    return ItemMeanModel.fit(
        profile.get_item_totals(position_count),
        len(resolver.dictionaries["item"]),
        max(position_count, len(rewards)),
        resolver.is_flat,
        _PRIOR_EVENTS / (rewards.pooled.event_rate or 1),
    )


def _select_clustering(job: Job, resolver: TargetResolver, profile: Profile) -> Clustering | None:
    cluster_by = job.options.cluster_by
    if cluster_by == "hour" or cluster_by == "day":
        if resolver.surface.time_range is None:
            raise AuditError(f"--cluster-by {cluster_by} needs timestamps, and the log has none")
        return cluster_by
    if cluster_by == "auto" and resolver.surface.user_id_count:
        return "user_id"
    if job.options.weighting == PositionBasedWeighting.name and len(profile.items) > 1:
        # The error of the examination curve comes from a jackknife over clusters.
        return "request_id"
    return "request_id" if profile.row_counts.shared_request and cluster_by != "none" else None
