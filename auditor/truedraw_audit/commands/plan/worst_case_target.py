"""The target of a plan that is given none: the model that is hardest to evaluate."""

from dataclasses import dataclass

import numpy as np

from truedraw_audit.joins.batch import Batch
from truedraw_audit.joins.candidates import Candidates
from truedraw_audit.targets.score_policy import ScorePolicy


@dataclass(frozen=True, eq=False)
class ReversedScorePolicy(ScorePolicy):
    """Applies its policy to the reversed ranking of the logged scores."""

    def _get_candidates(self, batch: Batch) -> Candidates:
        logged = super()._get_candidates(batch)
        # Ranks have no ties, so a greedy policy selects one item even where the scores are equal.
        ranks = np.argsort(-logged.scores, axis=1, kind="stable").argsort(axis=1).astype(np.float64)
        return Candidates(logged.items, np.asfortranarray(np.where(logged.scores > -np.inf, ranks, -np.inf)))
