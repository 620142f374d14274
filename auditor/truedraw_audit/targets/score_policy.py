"""A policy applied to scores: the logged ones, or a new model's."""

from dataclasses import dataclass

import numpy as np

from truedraw.policies import Explicit, PlackettLuce, Policy, Softmax
from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.joins.slate_state import SlotPolicy
from truedraw_audit.joins.slot_distributions import SlotDistribution
from truedraw_audit.targets.base import (
    LEAN,
    SUM_TOLERANCE,
    Target,
    build_marginal_distribution,
    build_marginal_distributions,
)
from truedraw_audit.targets.slate_probabilities import (
    compute_row_marginals,
    compute_slate_exposures,
    compute_slate_marginals,
    has_position_marginals,
    refine_dominant_items,
)


@dataclass(frozen=True, eq=False)
class ScorePolicy(Target):
    policy: Policy
    # The role of the file or function that provides the scores, or None for the logged scores.
    role: str | None = None
    # For a flat log with several positions, the slot of each position code, or -1.
    slot_by_position: Ints | None = None
    requires_full_records: bool = False

    @property
    def has_marginals(self) -> bool:  # type: ignore[override]
        return has_position_marginals(self.policy)

    def compute_conditionals(self, batch: Batch) -> list[SlotDistribution]:
        if self.slot_by_position is None:
            return batch.walk_slate(self.get_slot_policy(batch))
        candidates = self._get_candidates(batch)
        slots = self.slot_by_position[batch.get_label_codes("position")]
        marginals = compute_row_marginals(self.policy, batch, candidates, int(slots.max(initial=0)) + 1)
        return [build_marginal_distribution(batch, 0, candidates, marginals[slots, np.arange(len(batch))])]

    def get_slot_policy(self, batch: Batch) -> SlotPolicy:
        return SlotPolicy(self._get_candidates(batch), self.policy.probabilities)

    def compute_marginals(self, batch: Batch) -> list[SlotDistribution]:
        candidates = self._get_candidates(batch)
        marginals = compute_slate_marginals(self.policy, batch, candidates)
        distributions = build_marginal_distributions(batch, candidates, marginals)
        return refine_dominant_items(batch, distributions, self.compute_exposures)

    def compute_exposures(self, batch: Batch, row_indices: Ints, slots: Ints) -> Floats:
        return compute_slate_exposures(self.policy, batch, self._get_candidates(batch), row_indices, slots)

    def get_exclusion_masks(self, batch: Batch) -> dict[str, Mask]:
        if self.requires_full_records and batch.candidates is None:
            return {LEAN: np.ones(len(batch), dtype=bool)}
        if self.role is not None:
            joined_scores = batch.get_joined_scores(self.role)
            masks = {"lacking": joined_scores.missing_mask, "conflicting": joined_scores.conflict_mask}
            if self.slot_by_position is not None:
                masks["position"] = self.slot_by_position[batch.get_label_codes("position")] < 0
            masks["invalid"] = self._get_invalid_mask(batch, joined_scores.candidates) & ~joined_scores.missing_mask
            return masks
        if batch.candidates is None:
            return {LEAN: np.ones(len(batch), dtype=bool)}
        # An explicit policy logs probabilities in `scores`, which a policy that expects logits must not use.
        explicit_mask = np.zeros(len(batch), dtype=bool)
        if isinstance(self.policy, Softmax | PlackettLuce) and self.policy.transform is None:
            for policy, row_indices in batch.policies:
                explicit_mask[row_indices] = isinstance(policy, Explicit)
        return {"explicit": explicit_mask, "invalid": self._get_invalid_mask(batch, batch.candidates)}

    def _get_invalid_mask(self, batch: Batch, candidates: Candidates) -> Mask:
        """Return a mask of the rows whose scores are outside the policy's domain."""
        is_explicit = isinstance(self.policy, Explicit)
        rejects_negative = is_explicit or getattr(self.policy, "transform", None) == "log"

        def compute() -> Mask:
            scores = candidates.scores
            max_scores = scores.max(axis=1)
            invalid_mask: Mask = ~(max_scores < np.inf)
            if rejects_negative:
                invalid_mask |= ((scores < 0) & (scores > -np.inf)).any(axis=1)
            if is_explicit:
                invalid_mask |= (np.abs(np.maximum(scores, 0).sum(axis=1) - 1) > SUM_TOLERANCE) & (max_scores > -np.inf)
            return invalid_mask

        return batch.get_cached(("invalid_scores", candidates, is_explicit, rejects_negative), compute)

    def _get_candidates(self, batch: Batch) -> Candidates:
        """Return the candidates and scores, with no eligible item in a row whose scores are missing or invalid."""
        candidates = batch.candidates if self.role is None else batch.get_joined_scores(self.role).candidates
        if candidates is None:
            return Candidates(np.zeros((len(batch), 1), dtype=np.intp), np.full((len(batch), 1), -np.inf))
        if (invalid_mask := self._get_invalid_mask(batch, candidates)).any():
            scores = np.where(invalid_mask[:, None], -np.inf, candidates.scores)
            return Candidates(candidates.items, np.asfortranarray(scores))
        return candidates
