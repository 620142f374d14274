"""Time ranges, model versions, producers and items whose decisions have few or no rewards."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truedraw_audit.core.arrays import Floats, Ints, Mask
from truedraw_audit.core.metrics import PRIMARY_METRIC_INDEX
from truedraw_audit.diagnostics.binomial_bounds import compute_binomial_log_ratio, compute_log_subset_counts
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.reward_rates import RewardRates, Strata, compute_median_rate, compute_typical_rate

# The probability of a false alarm in each family of tests, if no rate is below `max_ratio` of the reference.
ALPHA = 0.005
# A time range, or several hosts, with no reward at all are tested against this fraction of the reference rate.
EMPTY_RATIO = 0.5
# Each tested run of time bins is about this much longer than the last, so that one covers most of any outage.
_RUN_LENGTH_FACTOR = 2**0.25
# The largest mean size of a burst of rewards. More variation between bins may itself be an intermittent outage.
_MAX_DISPERSION = 10.0


class Outage(NamedTuple):
    # The effective numbers of rewarded decisions that were observed and that are missing.
    observed_count: float
    missing_count: float
    # `missing_count` as a fraction of the rewarded decisions that the whole log should have.
    missing_fraction: float
    # The keys of its strata.
    keys: tuple[int, ...]
    # The model versions, producers or items, the largest deficit first.
    labels: Sequence[str] = ()
    # The time ranges as (start, end), in order.
    time_ranges: Sequence[tuple[int, int]] = ()


def find_time_outage(rates: RewardRates, max_ratio: float) -> Outage | None:
    """Test runs of time bins for a reward rate below `max_ratio` times that of the others, or for no reward at all."""
    bin_count = len(rates.by_time.keys)
    if not rates.by_time.rewarded_counts.any():
        return None
    bins = replace(rates.by_time, rewarded_counts=rates.by_time.rewarded_counts / _estimate_dispersion(rates.by_time))
    cumulative_exposures = np.append(0, np.cumsum(bins.exposures))
    cumulative_counts = np.append(0, np.cumsum(bins.rewarded_counts))
    median_rate = compute_typical_rate(bins.exposures, bins.rewarded_counts)
    alarm_mask = _test_empty_runs(bins, median_rate)
    for length in np.unique((_RUN_LENGTH_FACTOR ** np.arange(math.log(bin_count, _RUN_LENGTH_FACTOR))).astype(int)):
        exposures = cumulative_exposures[length:] - cumulative_exposures[:-length]
        counts = cumulative_counts[length:] - cumulative_counts[:-length]
        if (run_mask := _test_strata(exposures, counts, bins, median_rate, max_ratio)).any():
            cumulative_alarms = np.cumsum(np.pad(run_mask, (length, length - 1)))
            alarm_mask |= cumulative_alarms[length:] > cumulative_alarms[:-length]
    if not alarm_mask.any():
        return None

    # A significant run can overlap normal bins, so keep the parts where the rate is nearer 0 than the reference.
    scores = np.where(alarm_mask, median_rate * bins.exposures / 2 - bins.rewarded_counts, -np.inf)
    outage_mask = np.zeros(bin_count, dtype=bool)
    time_ranges = []
    for start, end in _find_positive_runs(scores, min_score=-math.log(ALPHA)):
        outage_mask[start:end] = True
        time_ranges.append((int(bins.keys[start]) * rates.bin_width, int(bins.keys[end - 1] + 1) * rates.bin_width))
    return _measure_outage(rates.by_time, outage_mask, time_ranges=time_ranges)


def find_label_outage(results: PassResults, rates: RewardRates, kind: str, max_ratio: float) -> Outage | None:
    """Test each label of `kind` for a reward rate below `max_ratio` times that of the others."""
    strata = rates.by_label.get(kind)
    if strata is None or not strata.rewarded_counts.any():
        return None
    median_rate = compute_median_rate(strata.exposures, strata.rewarded_counts)
    outage_mask = _test_strata(strata.exposures, strata.rewarded_counts, strata, median_rate, max_ratio)
    if kind == "producer":
        outage_mask |= _test_empty_strata_jointly(strata, median_rate)
    return _measure_outage(strata, outage_mask, labels=_list_labels(results, kind, strata, outage_mask))


def find_item_outage(results: PassResults, max_ratio: float) -> Outage | None:
    """Find the items that have no reward event despite many impressions. Only the primary metric has item totals."""
    if results.metric_index != PRIMARY_METRIC_INDEX or not results.metric_profile.arrivals:
        return None
    position_count = len(results.dictionaries["position"]) if "position" in results.dictionaries else 1
    totals = results.profile.get_item_totals(position_count)
    item_mask = totals.item > 0
    row_counts = np.bincount(totals.item[item_mask], totals.row_count[item_mask])
    rewards = np.bincount(totals.item[item_mask], np.abs(totals.reward[item_mask]))
    joined = results.metric_profile.flag_counts.get_total("reward-join", "joined")
    if not rewards.any() or not joined.absolute_reward:
        return None
    # The joined events include those of rows that were excluded after the join, as for propensity-mismatch.
    event_count = joined.row_count * min(1.0, rewards.sum() / joined.absolute_reward)
    codes = np.flatnonzero(row_counts)
    strata = Strata(codes, row_counts[codes], rewards[codes] * event_count / rewards.sum())
    mean_rate = event_count / row_counts.sum()
    outage_mask = _test_strata(strata.exposures, strata.rewarded_counts, strata, mean_rate, max_ratio)
    outage_mask &= strata.rewarded_counts == 0
    return _measure_outage(strata, outage_mask, labels=_list_labels(results, "item", strata, outage_mask))


def _test_strata(exposures: Floats, counts: Floats, log: Strata, median_rate: float, max_ratio: float) -> Mask:
    """Return a mask of the given parts of `log` whose rate is significantly below `max_ratio` times the reference.

    The reference is the rate of the rest of `log`, or `median_rate` if that is lower. Given the total, a part's count
    is binomial, and the test uses the Chernoff bound on its lower tail, with a Bonferroni correction.
    """
    total_count = log.rewarded_counts.sum()
    other_counts = np.maximum(total_count - counts, 1e-9)
    other_exposures = np.maximum(log.exposures.sum() - exposures, 1e-9)
    null_exposures = max_ratio * exposures * np.minimum(1, median_rate * other_exposures / other_counts)
    null_counts = total_count * null_exposures / (null_exposures + other_exposures)
    log_likelihood_ratios = compute_binomial_log_ratio(counts, null_counts, total_count)
    return np.asarray((counts < null_counts) & (log_likelihood_ratios > math.log(len(log.keys) / ALPHA)))


def _score_empty_parts(exposures: Floats, log: Strata, median_rate: float) -> Floats:
    """Return minus the log-probability that every reward of `log` falls outside a part with each of `exposures`."""
    total_count = log.rewarded_counts.sum()
    other_exposures = log.exposures.sum() - exposures
    null_exposures = EMPTY_RATIO * exposures * np.minimum(1, median_rate * other_exposures / total_count)
    return np.asarray(total_count * np.log1p(null_exposures / other_exposures))


def _test_empty_runs(bins: Strata, median_rate: float) -> Mask:
    """Return a mask of the time bins in runs without rewards that chance can't explain.

    A run may start after any bin that has a reward, so the Bonferroni correction is for those bins.
    """
    empty_mask = bins.rewarded_counts == 0
    run_indices = np.cumsum(~empty_mask)
    exposures = np.bincount(run_indices, bins.exposures * empty_mask)
    scores = _score_empty_parts(exposures, bins, median_rate)
    return np.asarray(empty_mask & (scores > math.log(len(scores) / ALPHA))[run_indices])


def _estimate_dispersion(bins: Strata) -> float:
    """Return roughly the variance of the counts over that of independent rewards, and at least 1.

    Rewards that come in bursts, as in sessions, leave longer gaps. Only adjacent bins are compared, so that a slow
    change of the rate doesn't count.
    """
    counts, exposures = bins.rewarded_counts, bins.exposures
    pair_counts = counts[:-1] + counts[1:]
    squared_differences = (counts[:-1] * exposures[1:] - counts[1:] * exposures[:-1]) ** 2
    # Pearson's statistic of each pair that has a reward. Its expectation is 1 for independent rewards.
    statistics = squared_differences[pair_counts > 0] / (pair_counts * exposures[:-1] * exposures[1:])[pair_counts > 0]
    # The median ignores the edges of outages and promotions.
    return float(np.clip(np.median(statistics), 1, _MAX_DISPERSION)) if len(statistics) else 1.0


def _test_empty_strata_jointly(strata: Strata, median_rate: float) -> Mask:
    """Return a mask of the largest strata without rewards, if chance can't explain them together.

    The Bonferroni correction is for all subsets of that size.
    """
    stratum_count = len(strata.keys)
    indices = np.flatnonzero(strata.rewarded_counts == 0)
    indices = indices[np.argsort(-strata.exposures[indices], kind="stable")]
    log_subset_counts = compute_log_subset_counts(stratum_count, len(indices))
    scores = _score_empty_parts(np.cumsum(strata.exposures[indices]), strata, median_rate) - log_subset_counts
    mask = np.zeros(stratum_count, dtype=bool)
    if len(indices) > 1 and scores[1:].max() > -math.log(ALPHA):
        mask[indices[: scores.argmax() + 1]] = True
    return mask


def _find_positive_runs(scores: Floats, min_score: float) -> list[tuple[int, int]]:
    """Return the index ranges at which the running sum of `scores` rises by more than `min_score`, in order."""
    runs = []
    start = end = 0
    total = peak = 0.0
    for index, score in enumerate([*scores.tolist(), -math.inf]):
        total += score
        if total > peak:
            peak = total
            end = index + 1
        if total <= max(0.0, peak - 2 * min_score):
            if peak > min_score:
                runs.append((start, end))
            start = index + 1
            total = peak = 0.0
    return runs


def _list_labels(results: PassResults, kind: str, strata: Strata, mask: Mask) -> list[str]:
    codes: Ints = strata.keys[mask][np.argsort(-strata.exposures[mask], kind="stable")]
    return [results.get_label(kind, code) for code in codes.tolist()]


def _measure_outage(
    strata: Strata,
    outage_mask: Mask,
    labels: Sequence[str] = (),
    time_ranges: Sequence[tuple[int, int]] = (),
) -> Outage | None:
    if not outage_mask.any() or outage_mask.all():
        return None
    normal_rate = strata.rewarded_counts[~outage_mask].sum() / strata.exposures[~outage_mask].sum()
    observed_count = float(strata.rewarded_counts[outage_mask].sum())
    missing_count = float(normal_rate * strata.exposures[outage_mask].sum() - observed_count)
    missing_fraction = missing_count / (strata.rewarded_counts.sum() + missing_count)
    keys = tuple(strata.keys[outage_mask].tolist())
    return Outage(observed_count, missing_count, missing_fraction, keys, labels=labels, time_ranges=time_ranges)
