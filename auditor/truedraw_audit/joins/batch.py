"""Joined decisions of one shape, with their candidates and the distributions of policies over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from truedraw.diversity import NO_GROUP, DiversityRule
from truedraw.policies import Policy
from truedraw_audit.core.arrays import (
    Floats,
    Ints,
    Mask,
    RaggedArray,
    column_to_numpy,
    count_by_row,
    get_column,
    get_non_null_mask,
    iter_groups,
)
from truedraw_audit.core.policy_records import parse_logged_policy
from truedraw_audit.core.string_dictionary import StringDictionary
from truedraw_audit.joins.candidates import PADDING_ITEM, Candidates, gather_columns
from truedraw_audit.joins.decision_arrays import DecisionArrays
from truedraw_audit.joins.diversity_rules import build_diversity_rule, get_diversity_mask
from truedraw_audit.joins.slate_state import SlateState, SlotPolicy, exclude_columns
from truedraw_audit.joins.slot_distributions import PerRowDistribution, SlotDistribution


def get_distinct_marker_name(item_column: str) -> str:
    """Return the name of the column whose presence shows that no row of `item_column` repeats an item."""
    return f"{item_column}.distinct"


@dataclass(frozen=True, eq=False)
class JoinedScores:
    """Each row's candidates from a scores or predictions file."""

    candidates: Candidates
    # The rows that the file lacks, shape (rows,).
    missing_mask: Mask
    # The rows where an item has two different values, shape (rows,).
    conflict_mask: Mask


@dataclass(eq=False)
class Batch(DecisionArrays):
    """Rows that all have or all lack candidates, a known policy and a diversity rule."""

    _joined_scores: dict[str, JoinedScores] = field(default_factory=dict)

    @cached_property
    def n_eligible(self) -> Floats:
        """The number of items eligible for the first draw, or NaN if it is unknown."""
        if self.candidates is not None:
            return count_by_row(self.get_unpinned_scores(self.candidates) > -np.inf).astype(np.float64)
        logged_counts = column_to_numpy(self.table, "n_eligible", -1)
        return np.where(logged_counts < 0, np.nan, logged_counts)

    @cached_property
    def candidates(self) -> Candidates | None:
        """The logged candidates, or None if the rows have none."""
        lists = get_column(self.table, "candidates")
        return None if lists is None or lists.null_count else Candidates.from_table(self.table, "candidates", "scores")

    def get_joined_scores(self, role: str) -> JoinedScores:
        """Return the values that the scores or predictions file with this `role` has for these rows."""
        if role not in self._joined_scores:
            item_column = f"{role}.candidates"
            score_column = f"{role}.values"
            # A role that has the logged candidates stores only its values.
            is_shared = score_column in self.table.column_names and item_column not in self.table.column_names
            if is_shared and self.candidates is not None:
                candidates = self.candidates.with_scores_from(self.table, score_column)
            else:
                candidates = Candidates.from_table(self.table, item_column, score_column)
            conflict_mask = np.zeros(len(self), dtype=bool)
            if get_distinct_marker_name(item_column) not in self.table.column_names:
                candidates, conflict_mask = candidates.deduplicate()
            missing_mask = ~get_non_null_mask(self.table, "candidates" if is_shared else item_column)
            self._joined_scores[role] = JoinedScores(candidates, missing_mask, conflict_mask)
        return self._joined_scores[role]

    @cached_property
    def policies(self) -> list[tuple[Policy | None, Ints | slice]]:
        """Each logged policy, with the indices of its rows."""
        dictionary = self.dictionaries.get("policy", StringDictionary.create_empty())
        return [
            (parse_logged_policy(dictionary.get_text(code)), row_indices)
            for code, row_indices in iter_groups(self.get_label_codes("policy"))
        ]

    def apply_by_policy(self, function: Callable[[Policy, Floats], Floats], scores: Floats) -> Floats:
        """Apply `function` to each row of `scores`, shape (rows, candidates), with that row's logged policy."""
        known_policies = [(policy, row_indices) for policy, row_indices in self.policies if policy is not None]
        if len(known_policies) == 1:
            return function(known_policies[0][0], scores)
        result = np.empty_like(scores)
        for policy, row_indices in known_policies:
            result[row_indices] = function(policy, scores[row_indices])
        return result

    @property
    def logged_slot_policy(self) -> SlotPolicy | None:
        """The logging policy, from the logged policy and scores; None without either."""
        if self.candidates is None or self.policies[0][0] is None:
            return None
        slot_scores = list(self.slot_scores)

        def compute_probabilities(remaining_scores: Floats, slot: int) -> Floats:
            slot_input = slot_scores[slot] if slot_scores else remaining_scores
            return self.apply_by_policy(lambda policy, scores: policy.probabilities(scores, slot), slot_input)

        return SlotPolicy(self.candidates, compute_probabilities)

    @cached_property
    def recomputed_distributions(self) -> list[SlotDistribution] | None:
        """The distribution of `logged_slot_policy` at each slot."""
        return None if (policy := self.logged_slot_policy) is None else self.walk_slate(policy)

    @property
    def slot_scores(self) -> Iterator[Floats]:
        """Each slot's own scores, shape (rows, candidates), in formats that log them."""
        score_lists = RaggedArray.from_table(self.table, "slot_scores", -np.inf)
        if self.candidates is None or not len(score_lists.values):
            return
        widths = (self.candidates.items != PADDING_ITEM).sum(axis=1)
        columns = np.arange(self.candidates.items.shape[1])
        scores = np.append(score_lists.values, -np.inf)
        for slot in range(self.slot_count):
            offsets = (slot * widths)[:, None] + columns
            in_range = (columns < widths[:, None]) & (offsets < score_lists.lengths[:, None])
            yield np.asfortranarray(scores[np.where(in_range, score_lists.starts[:, None] + offsets, -1)])

    def get_unpinned_scores(self, candidates: Candidates) -> Floats:
        """Return `candidates.scores` with -inf for the pinned items."""

        def compute() -> Floats:
            scores = candidates.scores
            for slot in np.flatnonzero(self._full_pinned_mask.any(axis=0)):
                scores = exclude_columns(scores, candidates.find_item_columns(self._pinned_items[:, slot]))
            return scores

        return self.get_cached(("unpinned_scores", candidates), compute)

    def get_item_columns(self, candidates: Candidates, slot: int) -> Ints:
        """Return the column among `candidates` of each row's item at `slot`, or -1; shape (rows,)."""
        if self.candidates is not None and candidates.items is self.candidates.items:
            candidates = self.candidates
        return self.get_cached(
            ("item_columns", candidates, slot), lambda: candidates.find_item_columns(self.items[:, slot])
        )

    @cached_property
    def _pinned_items(self) -> Ints:
        """The item at each slot of `_full_pinned_mask`, and PADDING_ITEM elsewhere."""
        items = self._slates.to_padded_matrix(self._full_pinned_mask.shape[1], PADDING_ITEM)
        return np.where(self._full_pinned_mask, items, PADDING_ITEM)

    @cached_property
    def has_diversity_rule(self) -> bool:
        return bool(get_diversity_mask(self.table).any())

    @cached_property
    def _logged_rule(self) -> DiversityRule | None:
        if self.candidates is None or not self.has_diversity_rule:
            return None
        return build_diversity_rule(self.table, self.candidates, self._pinned_items)

    def get_diversity_rule(self, candidates: Candidates) -> DiversityRule | None:
        """Return the rule of full records, for `candidates`. An item that the log doesn't list has no group."""
        if self._logged_rule is None or self.candidates is None:
            return None
        return replace(self._logged_rule, groups=self.candidates.align(self._logged_rule.groups, candidates, NO_GROUP))

    def create_slate_state(self, candidates: Candidates) -> SlateState:
        """Return the state of `candidates` before the first slot."""
        slot_scores = list(self.slot_scores) if candidates is self.candidates else []
        rule = self.get_diversity_rule(candidates)
        return SlateState(candidates, self.get_unpinned_scores(candidates), rule, slot_scores)

    def walk_slate(self, policy: SlotPolicy) -> list[SlotDistribution]:
        """Return a policy's distribution at each slot, conditional on the logged items of the earlier slots."""
        candidates = policy.candidates
        # Policies on the same scores share them.
        eligible_scores = self.get_cached(
            ("eligible_scores", candidates), lambda: self._list_eligible_scores(candidates)
        )
        return [
            self.build_slot_distribution(slot, candidates, policy.compute_probabilities(scores, slot), scores)
            for slot, scores in enumerate(eligible_scores)
        ]

    def _list_eligible_scores(self, candidates: Candidates) -> list[Floats]:
        state = self.create_slate_state(candidates)
        eligible_scores = [state.compute_eligible_scores(0)]
        for slot in range(self.slot_count - 1):
            state.fill_slot(slot, self.get_item_columns(candidates, slot), self.drawn_mask[:, slot])
            eligible_scores.append(state.compute_eligible_scores(slot + 1))
        return eligible_scores

    def build_slot_distribution(
        self, slot: int, candidates: Candidates, probabilities: Floats, remaining_scores: Floats
    ) -> SlotDistribution:
        """Wrap a slot's `probabilities`, shape (rows, candidates).

        A pinned item has probability 1 under every policy, and so has an empty slot under a policy with no item left.
        """
        probabilities = np.asfortranarray(probabilities)
        item_columns = self.get_item_columns(candidates, slot)
        pinned_mask = self.pinned_mask[:, slot]
        if pinned_mask.any():
            probabilities = probabilities * ~pinned_mask[:, None]
        item_probabilities = gather_columns(probabilities, item_columns, 0.0)
        exhausted_mask = (item_probabilities == 0) & ~pinned_mask
        if exhausted_mask.any():
            exhausted_mask &= probabilities.max(axis=1) == 0
        deterministic_mask = pinned_mask | (exhausted_mask & (self.items[:, slot] == PADDING_ITEM))
        return SlotDistribution(
            np.where(deterministic_mask, 1.0, item_probabilities),
            PerRowDistribution(candidates, probabilities, remaining_scores, item_columns, exhausted_mask),
        )
