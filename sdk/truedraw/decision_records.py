"""Fills in decision records, for one request and for a batch."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson

from truedraw import draw, ids
from truedraw.batch import BatchDraw
from truedraw.batch_validation import Batch
from truedraw.decision import Decision
from truedraw.group_validation import RequestGroups
from truedraw.ids import CandidateKeys
from truedraw.json_encoding import MAX_CONTEXT_BYTES, FeatureColumns, encode_features, encode_mapping
from truedraw.policies import Policy
from truedraw.policies.reductions import MAX_LIST_LENGTH, Floats
from truedraw.recorder import Recorder
from truedraw.slate import insert_pinned

# No slot uses this uniform, so whether a record is full is independent of its draw.
_FULL_RECORD_SLOT = -1
# A reader of version 1 would ignore a diversity rule, and evaluate targets that don't obey it.
_DIVERSITY_VERSION = 2


@lru_cache(maxsize=256)
def encode_policy(policy: Policy) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(policy.to_record()))


def build_record_template(recorder: Recorder, policy: Policy, model_version: str | None) -> dict[str, Any]:
    """Return the fields that every decision has, because copying a dict is faster than building one."""
    return recorder.create_record(
        "decision",
        request_id="",
        timestamp="",
        model_version=model_version,
        policy=encode_policy(policy),
        n_eligible=0,
        slots=1,
        items=[],
        propensities=[],
        draw=draw.VERSION,
        seed="",
        producer="",
        seq=0,
    )


def add_inputs(
    record: dict[str, Any],
    seed: bytes,
    context: object,
    keys: CandidateKeys | orjson.Fragment,
    scores: Floats,
    features: FeatureColumns | None,
    full_fraction: float,
) -> list[str]:
    """Store the seed and context in `record`, and, if it is sampled as full, the candidates, scores and features.

    Returns:
        A description of each value of `context` and `features` that was dropped.
    """
    record["seed"] = seed.hex()
    dropped_fields: list[str] = []
    if context is not None:
        record["context"] = encode_mapping(context, "context", MAX_CONTEXT_BYTES, dropped_fields)
    if full_fraction == 1.0 or (
        full_fraction and draw.compute_uniform(int.from_bytes(seed), _FULL_RECORD_SLOT) < full_fraction
    ):
        record["candidates"] = ids.encode_keys(keys) if type(keys) is list else keys
        record["scores"] = scores.tolist() if len(scores) <= MAX_LIST_LENGTH else scores
        if features is not None:
            record["features"] = encode_features(features, dropped_fields)
    return dropped_fields


def add_groups(record: dict[str, Any], groups: RequestGroups) -> None:
    """Store a diversity rule in `record`, after `add_inputs`. A lean record gets the limits without the groups."""
    record["v"] = _DIVERSITY_VERSION
    record.update(groups.limits)
    if "candidates" in record:
        record["groups"] = groups.keys


class BatchRecords:
    """Iterates over a batch's records, each a copy of `template`.

    They are built on demand, so that only a few are in memory at once. `decisions` and `dropped_fields` fill in step.
    """

    def __init__(
        self, template: dict[str, Any], batch: Batch, seeds: list[bytes], draws: BatchDraw, full_fraction: float
    ) -> None:
        self._template = template
        self._batch = batch
        self._seeds = seeds
        self._draws = draws
        self._full_fraction = full_fraction
        self.decisions: list[Decision[Any]] = []
        # By request index, the values of the context and features that could not be recorded.
        self.dropped_fields: dict[int, list[str]] = {}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        batch = self._batch
        draws = self._draws
        shared_keys = None
        if batch.has_shared_candidates and self._seeds and self._full_fraction:
            shared_keys = orjson.Fragment(orjson.dumps(ids.encode_keys(batch.candidate_keys[0])))
        for index, (seed, scores) in enumerate(zip(self._seeds, batch.scores, strict=True)):
            record = self._template.copy()
            record["request_id"] = batch.request_keys[index]
            if (timestamp := batch.timestamps[index]) is not None:
                record["timestamp"] = timestamp
            if (user_id := batch.user_ids[index]) is not None:
                record["user_id"] = user_id
            candidates = batch.candidates[index]
            keys = batch.candidate_keys[index]
            items = [candidates[candidate_index] for candidate_index in draws.candidate_indices[index]]
            record["propensities"] = propensities = draws.propensities[index]
            if pinned := batch.pinned[index]:
                record["pinned"] = insert_pinned(pinned, items, propensities)
            record["items"] = ids.encode_items(items, keys is candidates and not pinned)
            record["n_eligible"] = draws.eligible_counts[index]
            context = batch.contexts[index]
            features = batch.features[index]
            if fields := add_inputs(record, seed, context, shared_keys or keys, scores, features, self._full_fraction):
                self.dropped_fields[index] = fields
            if batch.groups:
                add_groups(record, batch.groups[index])
            self.decisions.append(Decision(batch.request_ids[index], items, propensities, False))
            yield record
