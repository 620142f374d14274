"""The public `Report`, and its text, Markdown, HTML, plot and DataFrame renderers."""

from truedraw_audit.reports.escaping import escape_control_characters
from truedraw_audit.reports.report import Report

__all__ = ["Report", "escape_control_characters"]
