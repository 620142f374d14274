"""Policies evaluated on a batch: the probability of each logged item, and the full distribution where it is known."""
