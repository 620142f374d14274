"""Decodes bytes to columns. Each module handles one file format, and does not interpret the columns."""
