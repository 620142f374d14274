"""A scenario's log, as arrays that a fault can modify and as the tables that the audit reads."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.detection_scenarios import TARGET_POLICY, Scenario
from truedraw import draw
from truedraw_audit import PolicyTarget, audit


@dataclass(frozen=True, eq=False)
class ScenarioLog:
    """Arrays have shape (requests, slots), unless a comment says otherwise."""

    scenario: Scenario
    # Indices of the drawn candidates, and the probabilities with which they were actually drawn.
    chosen: np.ndarray
    true_propensities: np.ndarray
    # Logged values. `scores` has shape (requests, candidates).
    scores: np.ndarray
    propensities: np.ndarray
    has_seeds: bool
    # Shape (requests,): the index of the logged request id, and whether the decision reached the log.
    request_indices: np.ndarray
    keep_mask: np.ndarray
    # Indices of the displayed candidates, their rewards, and the reward delays in seconds.
    shown: np.ndarray
    rewards: np.ndarray
    delays: np.ndarray
    # The number of copies of each reward event, and whether it has a wrong request id or an unreadable value.
    delivery_counts: np.ndarray
    wrong_id_mask: np.ndarray
    unreadable_mask: np.ndarray
    # The expected reward that a join with no checks would attribute to each slot.
    attributed_rewards: np.ndarray
    # The scores file: the target's scores, shape (requests, candidates), and the rows taken from another day's export.
    target_scores: np.ndarray
    stale_score_mask: np.ndarray
    # Shape (requests,): the requests that the audit selects with `where`, or None for no filter.
    where_mask: np.ndarray | None = None
    # The rewards that the client reports again a second later, with a new `seq`.
    retry_mask: np.ndarray | None = None
    reward_window: str | None = None

    @classmethod
    def from_scenario(cls, scenario, sampler=None):
        chosen, true_propensities = scenario.draw_slates(sampler)
        false_mask = np.zeros(chosen.shape, dtype=bool)
        return cls(
            scenario=scenario,
            chosen=chosen,
            true_propensities=true_propensities,
            scores=scenario.scores,
            propensities=scenario.compute_propensities(scenario.policy, scenario.scores, chosen),
            has_seeds=True,
            request_indices=np.arange(len(chosen)),
            keep_mask=np.ones(len(chosen), dtype=bool),
            shown=chosen,
            rewards=scenario.draw_rewards(chosen),
            delays=scenario.create_rng(3).exponential(scenario.world.reward_delay, chosen.shape),
            delivery_counts=np.ones(chosen.shape, dtype=int),
            wrong_id_mask=false_mask,
            unreadable_mask=false_mask,
            attributed_rewards=_compute_expected_rewards(scenario, chosen),
            target_scores=scenario.world.new_scores,
            stale_score_mask=np.zeros(len(chosen), dtype=bool),
        )

    def with_shown_items(self, shown):
        return replace(
            self,
            shown=shown,
            rewards=self.scenario.draw_rewards(shown),
            attributed_rewards=_compute_expected_rewards(self.scenario, shown),
        )

    @property
    def reward_times(self):
        return self.scenario.world.times[:, None] + (self.delays * 1e6).astype("timedelta64[us]")

    def compute_bias(self):
        """Return the relative bias of IPS against a valid log of the same draws, using noise-free expected rewards."""
        scenario = self.scenario
        exported_mask = scenario.exported_mask
        target_propensities = scenario.compute_propensities(TARGET_POLICY, scenario.world.new_scores, self.chosen)
        with np.errstate(all="ignore"):
            weights = scenario.compute_propensities(TARGET_POLICY, self.target_scores, self.chosen) / self.propensities
            if scenario.is_flat and scenario.slots > 1:
                true_value = _compute_true_value(scenario)
            else:
                weights = weights.cumprod(axis=1)
                true_weights = (target_propensities / self.true_propensities).cumprod(axis=1)
                true_terms = true_weights * _compute_expected_rewards(scenario, self.chosen)
                true_value = true_terms[exported_mask].sum() / exported_mask.sum()
            # A non-finite weight contributes 0, as in a query that skips nulls.
            terms = np.where(np.isfinite(weights), weights * self.attributed_rewards, 0)
        if self.where_mask is not None:
            exported_mask = exported_mask & self.where_mask
        return float(terms[exported_mask].sum() / (exported_mask & self.keep_mask).sum() / true_value - 1)

    def run_audit(self):
        shared = _build_shared_columns(self.scenario)
        options = {"reward_window": self.reward_window}
        if self.where_mask is not None:
            shared = _add_filter_field(shared, self.where_mask)
            options["where"] = {"genre": "drama"}
        if self.scenario.is_flat:
            source = _build_flat_table(self, shared)
        else:
            source = _build_records(self, shared)
            options["surface"] = "home"
        if self.scenario.layout == "events":
            options["rewards"] = _build_reward_events(self, shared).drop_columns(["producer", "seq"])
        return audit(source, PolicyTarget(TARGET_POLICY, _build_scores_table(self, shared)), workers=1, **options)


def _compute_expected_rewards(scenario, shown):
    position_bias = scenario.world.position_decay ** np.arange(scenario.slots)
    return (
        np.take_along_axis(scenario.world.expected_rewards, shown, axis=1)
        * position_bias
        * scenario.relative_rates[:, None]
    )


@lru_cache(1)
def _compute_true_value(scenario):
    mean_rate = scenario.relative_rates[scenario.exported_mask].mean()
    return mean_rate * scenario.world.value(TARGET_POLICY, scenario.world.new_scores, slots=scenario.slots)


@dataclass(frozen=True)
class _SharedColumns:
    """The Arrow columns that all logs of one scenario share."""

    # Every request id, followed by every request id in upper case, which matches no decision.
    requests: pa.Array
    # Candidate ids in row-major order, with nulls for padding.
    items: pa.Array
    metadata: pa.Table


@lru_cache(1)
def _build_shared_columns(scenario):
    world = scenario.world
    eligible_mask = scenario.scores > -np.inf
    requests = pa.array(world.request_ids)
    items = pa.array(world.candidate_ids[scenario.source_indices].ravel())
    metadata = {
        "timestamp": pa.array(world.times, pa.timestamp("us", "UTC")),
        "model_version": pa.array(["m-1", "m-2", "m-3"]).take(
            np.where(scenario.canary_mask, 2, scenario.new_release_mask)
        ),
        "n_eligible": eligible_mask.sum(axis=1),
        "producer": pa.array(scenario.producer_names).take(scenario.producer_indices),
        "context": pa.StructArray.from_arrays([pa.array(world.countries)], ["country"]),
        "seed": pa.array([f"{seed:016x}" for seed in scenario.seeds.tolist()]),
    }
    if world.users:
        metadata["user_id"] = pa.array(world.user_ids)
    return _SharedColumns(
        requests=pa.concat_arrays([requests, pc.utf8_upper(requests)]),
        items=items,
        metadata=pa.table(metadata),
    )


def _add_filter_field(shared, where_mask):
    """Add `genre` as a context field for records, and as a column for flat rows."""
    genres = pa.array(np.where(where_mask, "drama", "news"))
    context = pa.StructArray.from_arrays([genres], ["genre"])
    return replace(shared, metadata=_set_columns(shared.metadata, genre=genres, context=context))


def _build_scores_table(log, shared):
    """Return the exported requests with the target's scores."""
    world = log.scenario.world
    eligible_mask = log.scenario.scores > -np.inf
    times = world.times - log.stale_score_mask * np.timedelta64(30, "D")
    logged_scores = np.where(log.stale_score_mask[:, None], log.target_scores, log.scores)
    columns = {
        "request_id": shared.requests[: world.n],
        "timestamp": pa.array(times, pa.timestamp("us", "UTC")),
        "candidates": _build_list_array(shared.items, eligible_mask),
        "logged_scores": _build_list_array(pa.array(logged_scores.ravel()), eligible_mask),
        "scores": _build_list_array(pa.array(log.target_scores.ravel()), eligible_mask),
    }
    return pa.table(columns)


def _build_list_array(values, present_mask, null_mask=None):
    offsets = np.append(0, present_mask.sum(axis=1).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.filter(present_mask.ravel()), mask=null_mask)


def _get_item_ids(log, shared, candidate_indices):
    return shared.items.take(
        (np.arange(len(candidate_indices))[:, None] * log.scores.shape[1] + candidate_indices).ravel()
    )


def _assign_sequence_numbers(producers):
    """Return each record's `seq`, counted from 0 within its producer."""
    order = np.argsort(producers, kind="stable")
    seq = np.empty(len(producers), dtype=np.int64)
    seq[order] = np.arange(len(order)) - np.searchsorted(producers[order], producers[order])
    return seq


def _set_columns(table, **columns):
    """Add or replace `columns`. A scalar is repeated for every row."""
    for name, values in columns.items():
        column = pa.repeat(values, table.num_rows) if isinstance(values, str | int | dict) else pa.array(values)
        if name in table.column_names:
            table = table.drop_columns([name])
        table = table.append_column(name, column)
    return table


def _get_delivered_indices(log):
    """Return the indices of the exported requests. A retried request appears twice."""
    rows = np.flatnonzero(log.keep_mask & log.scenario.exported_mask)
    return np.append(rows, rows[log.scenario.create_rng(4).random(len(rows)) < log.scenario.retry_probability])


def _build_reward_events(log, shared):
    scenario = log.scenario
    times = log.reward_times
    rows, slots = np.nonzero(log.rewards)
    event_times = times[rows, slots]
    if log.retry_mask is not None:
        retry_indices = np.flatnonzero(log.retry_mask[rows, slots])
        event_times = np.append(event_times, event_times[retry_indices] + np.timedelta64(1, "s"))
        rows = np.append(rows, rows[retry_indices])
        slots = np.append(slots, slots[retry_indices])
    order = np.argsort(event_times, kind="stable")
    event_times = event_times[order]
    rows = rows[order]
    slots = slots[order]
    events = {
        "request_id": shared.requests.take(
            log.request_indices[rows] + scenario.world.n * log.wrong_id_mask[rows, slots]
        ),
        "timestamp": pa.array(event_times, pa.timestamp("us", "UTC")),
        "value": pa.array(log.rewards[rows, slots], mask=log.unreadable_mask[rows, slots]),
        "item": shared.items.take(rows * log.scores.shape[1] + log.shown[rows, slots]),
        "producer": shared.metadata["producer"].take(rows),
        "seq": _assign_sequence_numbers(scenario.producer_indices[rows]),
    }
    start_time, end_time = scenario.world.times[scenario.exported_mask][[0, -1]]
    in_range_mask = scenario.exported_mask[rows] if scenario.selects_rewards_by_request else event_times >= start_time
    if scenario.truncates_rewards:
        in_range_mask &= event_times <= end_time
    return pa.table(events).take(np.repeat(np.arange(len(rows)), log.delivery_counts[rows, slots] * in_range_mask))


def _build_records(log, shared):
    scenario = log.scenario
    all_slots_mask = np.ones(log.chosen.shape, dtype=bool)
    decisions = _set_columns(
        shared.metadata.drop_columns([] if log.has_seeds else ["seed"]),
        type="decision",
        request_id=shared.requests.take(log.request_indices),
        policy=scenario.policy.to_record(),
        items=_build_list_array(_get_item_ids(log, shared, log.chosen), all_slots_mask),
        propensities=_build_list_array(pa.array(log.propensities.ravel(), from_pandas=True), all_slots_mask),
        draw=draw.VERSION,
        seq=_assign_sequence_numbers(scenario.producer_indices),
    )
    if scenario.layout != "lean":
        lean_mask = scenario.create_rng(5).random(scenario.world.n) >= (1.0 if scenario.layout == "full" else 0.1)
        eligible_mask = (log.scores > -np.inf) & ~lean_mask[:, None]
        null_mask = pa.array(lean_mask)
        scores = _build_list_array(pa.array(log.scores.ravel()), eligible_mask, null_mask)
        decisions = _set_columns(
            decisions, candidates=_build_list_array(shared.items, eligible_mask, null_mask), scores=scores
        )
    parts = [
        decisions.take(_get_delivered_indices(log)),
        _set_columns(_build_reward_events(log, shared), type="reward"),
    ]
    parts = [_set_columns(part, surface="home") for part in parts]
    if scenario.has_second_surface:
        # The same request ids, as when one page has two carousels.
        search_decisions = decisions.slice(0, scenario.world.n // 10).drop_columns(["producer", "seq"])
        parts.append(_set_columns(search_decisions, surface="search"))
    if not any(scenario.trimmed_fractions) and not scenario.truncates_rewards:
        reward_counts = ((log.rewards != 0) * (1 if log.retry_mask is None else 1 + log.retry_mask)).sum(axis=1)
        counts = [
            {"decision": int(producer_mask.sum()), "served": 0, "reward": int(reward_counts[producer_mask].sum())}
            for producer_mask in (scenario.producer_indices == index for index in range(len(scenario.producer_names)))
        ]
        close_records = pa.table({"producer": scenario.producer_names, "counts": counts})
        parts.append(_set_columns(close_records, type="close", surface="home"))
    return _set_columns(pa.concat_tables(parts, promote_options="permissive"), v=1)


def _build_flat_table(log, shared):
    scenario = log.scenario
    slot_indices = (_get_delivered_indices(log)[:, None] * scenario.slots + np.arange(scenario.slots)).ravel()
    rewards = log.rewards.ravel()
    delivery_counts = log.delivery_counts.ravel()
    if scenario.layout == "flat":
        rewarded_mask = rewards != 0
        sample_mask = scenario.create_rng(6).random(len(rewards)) < scenario.unrewarded_keep_probability
        copy_counts = np.where(rewarded_mask, np.maximum(delivery_counts, 1), sample_mask)
        slot_indices = np.repeat(slot_indices, copy_counts[slot_indices])
    rows = slot_indices // scenario.slots
    table = _set_columns(
        shared.metadata.drop_columns(["producer", "context", "seed"]).take(rows),
        request_id=shared.requests.take(log.request_indices[rows]),
        item_id=_get_item_ids(log, shared, log.chosen).take(slot_indices),
        propensity=log.propensities.ravel()[slot_indices],
    )
    if scenario.slots > 1:
        table = _set_columns(table, position=slot_indices % scenario.slots)
    if scenario.layout == "flat":
        table = _set_columns(table, reward=(rewards * (delivery_counts > 0))[slot_indices])
    if scenario.unrewarded_keep_probability < 1:
        table = _set_columns(
            table, sample_weight=np.where(rewards[slot_indices] != 0, 1, 1 / scenario.unrewarded_keep_probability)
        )
    return table
