"""Validation of the arguments of a diversity rule: `groups`, `max_per_group` and `min_group_distance`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from truedraw import ids
from truedraw.argument_validation import validate_optional_id, validate_slots
from truedraw.diversity import NO_GROUP, NO_LIMIT, DiversityRule
from truedraw.errors import ArgumentError
from truedraw.ids import CandidateKeys, Id
from truedraw.third_party import align_labels, is_pandas_object


@dataclass(frozen=True)
class RequestGroups:
    """One request's validated diversity rule."""

    keys: list[str | None]
    """The group of each candidate, as a record stores it."""
    limits: Mapping[str, int]
    """The limits that were given, by parameter name."""
    rule: DiversityRule


def validate_limits(groups: object, max_per_group: object, min_group_distance: object) -> dict[str, int]:
    """Return the limits that are not None, by parameter name. They require `groups`, and `groups` requires one."""
    arguments = {"max_per_group": max_per_group, "min_group_distance": min_group_distance}
    limits = {name: validate_slots(value, name) for name, value in arguments.items() if value is not None}
    if groups is None and limits:
        raise ArgumentError(f"{' and '.join(limits)} can't apply without groups; pass one group for each candidate")
    if groups is not None and not limits:
        raise ArgumentError("groups has no effect without a limit; pass max_per_group or min_group_distance")
    return limits


def validate_groups(
    groups: Any, keys: CandidateKeys, candidates: object, pinned: Mapping[int, Id], limits: Mapping[str, int]
) -> RequestGroups:
    """Validate one request's `groups`.

    Args:
        groups: The caller's K group ids. A missing value means that the candidate has no group.
        keys: The K validated candidates.
        candidates: The caller's object from which `keys` were read.
        pinned: The validated pinned items. One that is not a candidate has no group.
        limits: The result of `validate_limits`.
    """
    if is_pandas_object(groups):
        groups = align_labels(groups, keys, candidates, "groups")
    group_keys = [validate_optional_id(group, "a group") for group in ids.as_list(groups, "groups")]
    if len(group_keys) != len(keys):
        raise ArgumentError(f"groups has {len(group_keys)} values for {len(keys)} candidates")
    code_by_key: dict[str | None, int] = {key: code for code, key in enumerate(group_keys)} | {None: NO_GROUP}
    codes = [code_by_key[key] for key in group_keys]
    pinned_groups = np.full(max(pinned, default=-1) + 1, NO_GROUP, dtype=np.int32)
    if pinned:
        code_by_candidate = dict(zip(map(str, keys), codes, strict=True))
        for slot, item in pinned.items():
            pinned_groups[slot] = code_by_candidate.get(ids.format_id(item, "a pinned item"), NO_GROUP)
    rule = DiversityRule(
        groups=np.array(codes, dtype=np.int32),
        pinned_groups=pinned_groups,
        max_per_group=limits.get("max_per_group", NO_LIMIT),
        min_group_distance=limits.get("min_group_distance", 1),
    )
    return RequestGroups(group_keys, limits, rule)
