"""Definitions that all packages share: the canonical schema, array functions, options and errors."""
