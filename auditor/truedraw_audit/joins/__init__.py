"""Deduplicates canonical records, joins rewards, served lists and scores to them, and builds batches."""
