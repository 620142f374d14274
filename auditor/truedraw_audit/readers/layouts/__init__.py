"""Layouts convert decoded columns to the canonical tables, independently of the file format that stored them."""
