"""Aggregators, which reduce batches to small states that merge with `+`. Thresholds belong to the checks."""
