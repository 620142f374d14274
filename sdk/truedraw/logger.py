"""The logger of decisions, which validates a request, draws its items and records the draw."""

import contextvars
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from truedraw import argument_validation, draw, ids
from truedraw.batch import draw_batch
from truedraw.batch_validation import validate_batch
from truedraw.config_validation import resolve_salt, validate_fraction
from truedraw.decision import Decision
from truedraw.decision_records import BatchRecords, add_groups, add_inputs, build_record_template, encode_policy
from truedraw.delivery_stats import EventHook
from truedraw.errors import ConfigurationError
from truedraw.group_validation import validate_groups, validate_limits
from truedraw.ids import Id
from truedraw.policies import Ensemble, Explicit, Policy
from truedraw.policies.reductions import count_eligible
from truedraw.reward_logger import RewardLogger, Time, validate_label
from truedraw.sinks.base import Sink
from truedraw.slate import (
    draw_diverse_slate,
    draw_slate,
    exclude_pinned,
    insert_pinned,
    list_open_slots,
    marginalize_members,
)

type Features = Mapping[str, Iterable[Any]]
type Groups = Iterable[Id | None]

# numpy keeps its error settings in a context variable. Running in a copy of this costs a tenth of `np.errstate`.
_NO_WARNINGS_CONTEXT = contextvars.Context()
_NO_WARNINGS_CONTEXT.run(np.seterr, all="ignore")

# Bound once, because a class method is bound again at each look-up.
_get_current_time = datetime.now
_int_from_bytes = int.from_bytes

_EXPLICIT = Explicit()
_MAX_REPORTED_FIELDS = 5


class DecisionLogger(RewardLogger):
    """Draws each decision and records its true propensity in the same call.

    Args:
        policy: The logging policy.
        sink: The destination of the records.
        surface: Where the items are shown.
        model_version: Recorded with each decision.
        salt: The secret that, with the surface and the request id, determines each draw. The default is the
            environment's `TRUEDRAW_SALT`, and then a random value. A forked or unpickled copy keeps it.
        full_fraction: The fraction of records that hold candidates, scores and features.
        host: See `RewardLogger`.
        on_event: See `RewardLogger`.

    Raises:
        ConfigurationError: An argument is invalid.
    """

    def __init__(
        self,
        policy: Policy,
        sink: Sink,
        *,
        surface: str = "default",
        model_version: Id | None = None,
        salt: str | bytes | None = None,
        full_fraction: float = 1.0,
        host: str | None = None,
        on_event: EventHook | None = None,
    ) -> None:
        if not isinstance(policy, Policy):
            raise ConfigurationError(f"the first argument must be a policy, such as Softmax(1.0), got {policy!r}")
        self._policy = policy
        self._seeder = draw.Seeder(resolve_salt(salt), validate_label(surface, "surface"))
        self._full_fraction = validate_fraction("full_fraction", full_fraction)
        self._model_version = None if model_version is None else validate_label(model_version, "model_version")
        super().__init__(sink, surface=surface, host=host, on_event=on_event)
        self._record_template = build_record_template(self._recorder, self._policy, self._model_version)

    def __getstate__(self) -> dict[str, Any]:
        # The template holds an `orjson.Fragment`, which can't be pickled.
        return vars(self) | {"_record_template": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._record_template = build_record_template(self._recorder, self._policy, self._model_version)

    def decide[Item: Id](
        self,
        request_id: Id | None,
        candidates: Iterable[Item],
        scores: ArrayLike,
        *,
        slots: int = 1,
        user_id: Id | None = None,
        context: Mapping[str, Any] | None = None,
        pinned: Mapping[int, Item] | None = None,
        groups: Groups | None = None,
        max_per_group: int | None = None,
        min_group_distance: int | None = None,
        features: Features | None = None,
        policy: Policy | None = None,
        model_version: Id | None = None,
        timestamp: Time | None = None,
    ) -> Decision[Item]:
        """Draw `slots` of the candidates, and record the draw.

        Args:
            request_id: Identifies one draw. None generates a new id.
            candidates: K distinct ids.
            scores: Shape (K,), or (members, K) for an `Ensemble`. Higher is better, and -inf is ineligible.
            slots: The number of items to show, including pinned ones.
            user_id: The user's id. None or "" means no user.
            context: What was known about the request before the draw.
            pinned: Maps slots, from 0, to items that are shown without a draw.
            groups: K ids, such as sellers, to which the next two limits apply. None or "" means no group.
            max_per_group: The most slots that one group can fill. The slate ends if this leaves no item.
            min_group_distance: The least difference between two slots of one group, so 2 forbids neighbours. It is
                dropped for a slot where it leaves no item.
            features: Named lists, each of length K.
            policy: Overrides the logger's policy for this request.
            model_version: Overrides the logger's model version for this request.
            timestamp: A datetime or ISO string with a time zone, or epoch seconds. The default is now.

        Raises:
            ArgumentError: An argument is invalid. Nothing is recorded. A sink's failure is not raised: see `stats`.
        """
        record = self._record_template.copy()
        if request_id is None:
            request_id = ids.generate_id()
        record["request_id"] = request_key = ids.format_id(request_id, "request_id")
        record["timestamp"] = (
            _get_current_time(UTC) if timestamp is None else argument_validation.validate_timestamp(timestamp)
        )
        if user_id is not None and (user_key := argument_validation.validate_optional_id(user_id)) is not None:
            record["user_id"] = user_key
        if policy is None and model_version is None and type(slots) is int and slots == 1 and pinned is None:
            policy = self._policy
        else:
            policy, slots = self._apply_overrides(record, policy, model_version, slots)
            pinned = argument_validation.validate_pinned(pinned, slots, policy)

        candidate_list = candidates if type(candidates) is list else ids.as_list(candidates, "candidates")
        keys = ids.validate_candidates(candidate_list)
        columns = None if features is None else argument_validation.validate_features(features, keys, candidates)
        if type(policy) is Ensemble:
            member_scores = argument_validation.validate_member_scores(scores, keys, candidates)
            recorded_scores = remaining_scores = _NO_WARNINGS_CONTEXT.copy().run(
                marginalize_members, policy, member_scores, keys, pinned or {}
            )
            eligible_count = count_eligible(remaining_scores)
            policy = _EXPLICIT
        else:
            recorded_scores, eligible_count = argument_validation.validate_scores(scores, keys, candidates)
            policy.validate_scores(recorded_scores)
            remaining_scores = recorded_scores
            if pinned:
                remaining_scores = exclude_pinned(recorded_scores, keys, pinned)
                eligible_count = count_eligible(remaining_scores)

        seed = self._seeder.compute_seed(request_key)
        if groups is None and max_per_group is None and min_group_distance is None:
            draw_count = slots if slots < eligible_count else eligible_count
            open_slots = list_open_slots(slots, pinned, eligible_count) if pinned else range(draw_count)
            items, propensities = _NO_WARNINGS_CONTEXT.copy().run(
                draw_slate, policy, candidate_list, remaining_scores, _int_from_bytes(seed), open_slots
            )
        else:
            limits = validate_limits(groups, max_per_group, min_group_distance)
            request_groups = validate_groups(groups, keys, candidates, pinned or {}, limits)
            rule = request_groups.rule
            open_slots = list_open_slots(slots, pinned or {}, rule.count_drawable(remaining_scores))
            items, propensities = _NO_WARNINGS_CONTEXT.copy().run(
                draw_diverse_slate, policy, candidate_list, remaining_scores, _int_from_bytes(seed), open_slots, rule
            )
        if pinned:
            record["pinned"] = insert_pinned(pinned, items, propensities)
        record["items"] = ids.encode_items(items, keys is candidate_list and not pinned)
        record["propensities"] = propensities
        record["n_eligible"] = eligible_count
        dropped_fields = add_inputs(record, seed, context, keys, recorded_scores, columns, self._full_fraction)
        if groups is not None:
            add_groups(record, request_groups)
        is_logged = self._recorder.write(record)
        if dropped_fields and is_logged:
            self._count_degraded(dropped_fields)
        return Decision(request_id, items, propensities, is_logged)

    def decide_batch(
        self,
        request_ids: Iterable[Id | None],
        candidates: Iterable[Id] | Iterable[Iterable[Id]],
        scores: ArrayLike,
        *,
        slots: int = 1,
        user_ids: Iterable[Id | None] | None = None,
        contexts: Iterable[Mapping[str, Any] | None] | None = None,
        pinned: Mapping[int, Id] | Iterable[Mapping[int, Id] | None] | None = None,
        groups: Groups | Iterable[Groups] | None = None,
        max_per_group: int | None = None,
        min_group_distance: int | None = None,
        features: Features | Iterable[Features | None] | None = None,
        policy: Policy | None = None,
        model_version: Id | None = None,
        timestamp: Time | Iterable[Time | None] | None = None,
    ) -> list[Decision[Any]]:
        """Draw and record n requests, as n calls of `decide` in turn would.

        `slots`, the limits on groups, `policy` and `model_version` apply to every request. `candidates`, `pinned`,
        `groups`, `features` and `timestamp` are either one value for all requests or a list of n values.

        Args:
            request_ids: n ids. None generates a new id.
            scores: Shape (n, K), or (n, members, K) for an `Ensemble`. If the requests have different numbers of
                candidates, either a list of n rows or an array that is padded at the end with -inf.
            user_ids: n user ids.
            contexts: n contexts.

        Returns:
            The n decisions, in the order of `request_ids`.

        Raises:
            ArgumentError: An argument is invalid for some request. No request is recorded.
        """
        template = self._record_template.copy()
        policy, slots = self._apply_overrides(template, policy, model_version, slots)
        with np.errstate(all="ignore"):
            batch = validate_batch(
                request_ids,
                candidates,
                scores,
                policy=policy,
                slots=slots,
                user_ids=user_ids,
                contexts=contexts,
                pinned=pinned,
                groups=groups,
                group_limits=validate_limits(groups, max_per_group, min_group_distance),
                features=features,
                timestamp=timestamp,
            )
            seeds = list(map(self._seeder.compute_seed, batch.request_keys))
            draws = draw_batch(_EXPLICIT if type(policy) is Ensemble else policy, batch, seeds, slots)

        template["timestamp"] = _get_current_time(UTC)
        records = BatchRecords(template, batch, seeds, draws, self._full_fraction)
        results = self._recorder.write_batch(iter(records))
        for decision, is_logged in zip(records.decisions, results, strict=True):
            decision.logged = is_logged
        for index, dropped_fields in records.dropped_fields.items():
            if records.decisions[index].logged:
                self._count_degraded(dropped_fields)
        return records.decisions

    def served(self, request_id: Id, items: Iterable[Id], *, timestamp: Time | None = None) -> bool:
        """Record the `items` that were shown, if a later stage changed them. Return whether the sink accepted it."""
        served_keys = ids.format_ids(ids.as_list(items, "items"), "a served item")
        return self._write_record("served", request_id, timestamp, items=served_keys)

    def _apply_overrides(
        self, record: dict[str, Any], policy: Policy | None, model_version: Id | None, slots: int
    ) -> tuple[Policy, int]:
        """Validate one call's settings and store them in `record`. Return the policy and slot count to use."""
        if model_version is not None:
            record["model_version"] = ids.format_id(model_version, "model_version")
        if policy is None:
            policy = self._policy
        else:
            record["policy"] = encode_policy(argument_validation.validate_policy(policy))
        record["slots"] = slots = argument_validation.validate_slots(slots)
        return policy, slots

    def _count_degraded(self, dropped_fields: list[str]) -> None:
        distinct_fields = list(dict.fromkeys(dropped_fields))
        self._recorder.counters.increment("degraded", ", ".join(distinct_fields[:_MAX_REPORTED_FIELDS]))
