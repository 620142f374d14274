"""Validation of the arguments of `decide_batch`. An error in one request names that request's index."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from truedraw import argument_validation, ids
from truedraw.errors import ArgumentError
from truedraw.group_validation import RequestGroups, validate_groups
from truedraw.ids import CandidateKeys, Id
from truedraw.json_encoding import FeatureColumns
from truedraw.policies import Ensemble, Policy
from truedraw.policies.reductions import Floats
from truedraw.slate import exclude_pinned, marginalize_members
from truedraw.third_party import align_labels, is_pandas_object

type ScoreRows = Floats | list[Floats]
"""An array of shape (n, K), or n arrays of any lengths."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Validated arguments. Each list has one element for each request."""

    request_ids: list[Id]
    request_keys: list[str]
    """The request ids as records store them."""
    candidates: list[list[Any]]
    candidate_keys: list[CandidateKeys]
    has_shared_candidates: bool
    scores: ScoreRows
    """The scores to record. For an ensemble, they are the marginal probabilities."""
    remaining_scores: ScoreRows
    """The scores to draw from, in which pinned candidates are ineligible."""
    pinned: list[dict[int, Any]]
    groups: list[RequestGroups]
    """Empty if the batch has no diversity rule."""
    user_ids: list[str | None]
    contexts: list[Any]
    features: list[FeatureColumns | None]
    timestamps: list[str | None]


def validate_batch(
    request_ids: Any,
    candidates: Any,
    scores: Any,
    *,
    policy: Policy,
    slots: int,
    user_ids: Any,
    contexts: Any,
    pinned: Any,
    groups: Any,
    group_limits: Mapping[str, int],
    features: Any,
    timestamp: Any,
) -> Batch:
    """Validate every request. The parameters are those of `DecisionLogger.decide_batch`, and the validated limits."""
    resolved_ids = [ids.generate_id() if value is None else value for value in _as_list(request_ids, "request_ids")]
    request_count = len(resolved_ids)
    request_keys = _map_requests(ids.format_id, resolved_ids, ["request_id"] * request_count)

    def split_argument(values: Any, name: str) -> list[Any]:
        if values is None:
            return [None] * request_count
        if is_pandas_object(values):
            values = align_labels(values, request_keys, request_ids, name, axis=0)
        return _validate_length(_as_list(values, name), request_count, name)

    def broadcast_argument(validate: Callable[[Any], Any], values: Any, name: str) -> list[Any]:
        if _is_collection(values):
            return _map_requests(validate, split_argument(values, name))
        return [validate(values)] * request_count

    elements = _as_list(candidates, "candidates")
    has_shared_candidates = not elements or not _is_collection(elements[0])
    if has_shared_candidates:
        candidate_sources = [candidates] * request_count
        candidate_lists = [elements] * request_count
        candidate_keys = [ids.validate_candidates(elements)] * request_count
    else:
        candidate_sources = split_argument(candidates if is_pandas_object(candidates) else elements, "candidates")
        candidate_lists = _map_requests(ids.as_list, candidate_sources, ["candidates"] * request_count)
        candidate_keys = _map_requests(ids.validate_candidates, candidate_lists)

    pinned_items = broadcast_argument(
        lambda value: argument_validation.validate_pinned(value, slots, policy), pinned, "pinned"
    )
    if is_pandas_object(scores):
        scores = align_labels(scores, request_keys, request_ids, "scores", axis=0)
        if scores.ndim == 2 and has_shared_candidates and request_count:
            scores = align_labels(scores, candidate_keys[0], candidates, "scores").to_numpy()
        else:
            # Each row keeps its labels, and is aligned with its own candidates.
            scores = [scores.iloc[index] for index in range(len(scores))]
    recorded_scores, remaining_scores = _validate_scores(
        scores, policy, candidate_keys, candidate_sources, pinned_items
    )

    request_groups: list[RequestGroups] = []
    if groups is not None and request_count:
        group_elements = _as_list(groups, "groups")
        group_source = groups if is_pandas_object(groups) else group_elements
        has_shared_groups = not group_elements or not _is_collection(group_elements[0])
        group_rows = [group_source] * request_count if has_shared_groups else split_argument(group_source, "groups")
        validate = partial(validate_groups, limits=group_limits)
        request_groups = _map_requests(validate, group_rows, candidate_keys, candidate_sources, pinned_items)

    feature_columns: list[FeatureColumns | None] = [None] * request_count
    if isinstance(features, Mapping) and has_shared_candidates and request_count:
        feature_columns = [_validate_features(features, candidate_keys[0], candidates)] * request_count
    elif features is not None:
        rows = [features] * request_count if isinstance(features, Mapping) else split_argument(features, "features")
        feature_columns = _map_requests(_validate_features, rows, candidate_keys, candidate_sources)
    return Batch(
        request_ids=resolved_ids,
        request_keys=request_keys,
        candidates=candidate_lists,
        candidate_keys=candidate_keys,
        has_shared_candidates=has_shared_candidates,
        scores=recorded_scores,
        remaining_scores=remaining_scores,
        pinned=pinned_items,
        groups=request_groups,
        user_ids=_map_requests(argument_validation.validate_optional_id, split_argument(user_ids, "user_ids")),
        contexts=split_argument(contexts, "contexts"),
        features=feature_columns,
        timestamps=broadcast_argument(_validate_timestamp, timestamp, "timestamp"),
    )


def _validate_scores(
    scores: Any,
    policy: Policy,
    candidate_keys: list[CandidateKeys],
    candidate_sources: list[Any],
    pinned_items: list[dict[int, Any]],
) -> tuple[ScoreRows, ScoreRows]:
    """Return the scores to record and the scores to draw from."""
    array = None if _has_labelled_rows(scores) else argument_validation.convert_scores(scores)
    row_ndim = 2 if isinstance(policy, Ensemble) else 1
    if array is None or array.ndim == 0:
        rows = _validate_length(_as_list(scores, "scores"), len(candidate_keys), "scores")
    elif array.ndim != row_ndim + 1 and len(array):
        expected_shape = "(requests, members, K)" if row_ndim == 2 else "(requests, K)"
        raise ArgumentError(f"scores must have shape {expected_shape}, got {array.shape}")
    else:
        _validate_length(array, len(candidate_keys), "scores")
        is_rectangular = set(map(len, candidate_keys)) == {array.shape[-1]} and not any(pinned_items)
        if is_rectangular and (valid_scores := _validate_score_array(array, policy)) is not None:
            return valid_scores, valid_scores
        rows = list(map(_strip_padding, array, map(len, candidate_keys), strict=True))

    def validate_row(row: Any, keys: CandidateKeys, source: Any, pinned: dict[int, Any]) -> tuple[Floats, Floats]:
        if isinstance(policy, Ensemble):
            member_scores = argument_validation.validate_member_scores(row, keys, source)
            marginal = marginalize_members(policy, member_scores, keys, pinned)
            return marginal, marginal
        row, _ = argument_validation.validate_scores(row, keys, source)
        policy.validate_scores(row)
        return row, exclude_pinned(row, keys, pinned) if pinned else row

    pairs = _map_requests(validate_row, rows, candidate_keys, candidate_sources, pinned_items)
    return [recorded for recorded, _ in pairs], [remaining for _, remaining in pairs]


def _validate_score_array(array: Floats, policy: Policy) -> Floats | None:
    """Validate all rows at once. Return None if one is invalid, so that the caller finds it and names its index."""
    try:
        argument_validation.reject_nan_scores(array)
        policy.validate_scores(array)
    except ArgumentError:
        return None
    return policy.compute_marginal(array, 0) if isinstance(policy, Ensemble) else array


def _has_labelled_rows(scores: Any) -> bool:
    """Return whether `scores` is a nested list that contains a pandas object, whose labels conversion would drop."""
    if type(scores) not in (list, tuple) or not scores:
        return False
    if type(scores[0]) in (list, tuple) and scores[0] and _is_collection(scores[0][0]):
        return any(is_pandas_object(row) or _has_labelled_rows(row) for row in scores)
    return not set(map(type, scores)) <= {list, np.ndarray} and any(map(is_pandas_object, scores))


def _strip_padding(scores: Floats, candidate_count: int) -> Floats:
    """Remove the columns after `candidate_count` if they are all -inf."""
    if scores.shape[-1] > candidate_count and scores[..., candidate_count:].max(initial=-math.inf) == -math.inf:
        return scores[..., :candidate_count]
    return scores


def _validate_features(features: object, keys: CandidateKeys, source: object) -> FeatureColumns | None:
    return None if features is None else argument_validation.validate_features(features, keys, source)


def _validate_timestamp(timestamp: object) -> str | None:
    return None if timestamp is None else argument_validation.validate_timestamp(timestamp)


def _is_collection(value: object) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def _as_list(values: Any, name: str) -> list[Any]:
    # Iteration over a DataFrame would yield its column names.
    if is_pandas_object(values) and values.ndim == 2:
        raise ArgumentError(f"{name} must be a list, tuple, array or Series, got DataFrame")
    return ids.as_list(values, name)


def _validate_length[Values: (list[Any], Floats)](values: Values, request_count: int, name: str) -> Values:
    if len(values) != request_count:
        raise ArgumentError(f"{name} has length {len(values)}, but request_ids has length {request_count}")
    return values


def _map_requests[Result](function: Callable[..., Result], *columns: Sequence[Any]) -> list[Result]:
    """Call `function` with each request's element of `columns`, and add the request's index to an error."""
    results = []
    try:
        for result in map(function, *columns, strict=True):
            results.append(result)
    except ArgumentError as error:
        raise ArgumentError(f"request at index {len(results)}: {error}") from None
    return results
