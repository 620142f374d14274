"""The draw count that deviates most significantly from the logging policy's full distribution, and its location."""

import math
from dataclasses import dataclass, replace

import numpy as np

from truedraw_audit.aggregates.item_frequencies import FrequencyAggregator
from truedraw_audit.aggregates.strata import TIME_BLOCK_COUNT
from truedraw_audit.core.arrays import Floats
from truedraw_audit.diagnostics.frequencies import get_frequency_aggregator
from truedraw_audit.diagnostics.frequency_bounds import FrequencyTable, Split, iter_frequency_tables
from truedraw_audit.diagnostics.pass_results import PassResults
from truedraw_audit.diagnostics.stratification import count_distinct_items
from truedraw_audit.estimators.base import safe_divide


@dataclass(frozen=True)
class FrequencyDeviation:
    """The most significant cell of all the frequency tables."""

    slot: int
    group: int
    observed: float
    expected: float
    # Corrected for the number of cells.
    p_value: float
    # The tables in which the deviation is located, and their aggregator.
    aggregator: FrequencyAggregator
    tables: list[FrequencyTable]

    def find_affected_strata(self, split: Split) -> list[int]:
        """Return the strata of `split` that have the deviation, or an empty list unless the others are free of it."""
        table = next((table for table in self.tables if (table.slot, table.split) == (self.slot, split)), None)
        if table is None:
            return []
        residuals = np.sign(self.observed - self.expected) * table.residuals[:, self.group]
        variances = table.variance[:, self.group]
        significant_mask = residuals > 3 * np.sqrt(variances)
        if not significant_mask.any():
            return []
        rates = safe_divide(residuals, table.weights)
        affected_mask = (table.weights > 0) & (rates >= rates[significant_mask].max() / 2)
        other_mask = (table.weights > 0) & ~affected_mask
        if not affected_mask.any() or not other_mask.any():
            return []
        affected_rate = residuals[affected_mask].sum() / table.weights[affected_mask].sum()
        other_upper_bound = residuals[other_mask].sum() + 2 * math.sqrt(variances[other_mask].sum())
        if other_upper_bound >= 0.6 * affected_rate * table.weights[other_mask].sum():
            return []
        return [int(stratum) for stratum in np.flatnonzero(affected_mask)]

    def list_stratum_indices(self) -> tuple[int, ...]:
        """Return the affected labels crossed with the affected blocks of time."""
        labels = self.find_affected_strata("label") or range(self.aggregator.strata.label_count)
        blocks = self.find_affected_strata("block") or range(TIME_BLOCK_COUNT)
        return tuple(label * TIME_BLOCK_COUNT + block for label in labels for block in blocks)

    def find_most_deviant_item(self) -> int:
        """Return the code of the frequent item with the largest chi-squared term."""
        # Not divided by the variance between users, which the fault itself increases.
        terms = [safe_divide(table.residuals**2, table.expected).max(axis=0) for table in self.tables]
        items = self.aggregator.items
        return items[int(np.max(terms, axis=0)[: len(items)].argmax())]


def find_frequency_deviation(results: PassResults, tolerance: float) -> FrequencyDeviation | None:
    """Return the most significant deviation beyond a relative `tolerance`; None if no row has a full distribution."""
    aggregator = get_frequency_aggregator(results)
    if aggregator is None or (state := results[aggregator]) is None:
        return None
    tables = list(iter_frequency_tables(aggregator, state))
    stratum_count = max(1, sum(int(np.count_nonzero(table.weights)) for table in tables))
    log_corrections = np.log(stratum_count / _allocate_alpha(aggregator, count_distinct_items(results)))
    negative_log_ps = [(table.compute_negative_log_p(tolerance) - log_corrections).round(9) for table in tables]
    for matrix in negative_log_ps:
        # The frequent items were selected for their high counts, so the count of all others is biased low.
        matrix[:, len(aggregator.items)] = -np.inf
    table_index = int(np.argmax([matrix.max() for matrix in negative_log_ps]))
    table = tables[table_index]
    matrix = negative_log_ps[table_index]
    stratum, group = np.unravel_index(matrix.argmax(), matrix.shape)
    return FrequencyDeviation(
        slot=table.slot,
        group=int(group),
        observed=float(table.observed[stratum, group]),
        expected=float(table.expected[stratum, group]),
        p_value=math.exp(min(0.0, -float(matrix.max()))),
        aggregator=aggregator,
        tables=tables,
    )


def _allocate_alpha(aggregator: FrequencyAggregator, catalog_size: int) -> Floats:
    """Return each group's fraction of the false alarm rate, shape (groups,).

    All items together get at most half, so that a large catalog doesn't reduce the power of the other tests.
    """
    item_count = len(aggregator.items)
    other_count = aggregator.group_count - item_count
    other_fraction = max(0.5, other_count / (catalog_size + other_count))
    return np.repeat([(1 - other_fraction) / catalog_size, other_fraction / other_count], [item_count, other_count])


def locate_deviation(results: PassResults, deviation: FrequencyDeviation) -> FrequencyDeviation:
    """Return `deviation` stratified by producer if that locates it and the model version doesn't. It may run a pass."""
    aggregator = get_frequency_aggregator(results, "producer")
    if deviation.find_affected_strata("label") or aggregator is None or len(aggregator.strata.most_frequent) < 2:
        return deviation
    if (state := results[aggregator]) is None:
        return deviation
    by_producer = replace(deviation, aggregator=aggregator, tables=list(iter_frequency_tables(aggregator, state)))
    return by_producer if by_producer.find_affected_strata("label") else deviation
