"""Validate a decision log, then estimate the value of new policies from it (off-policy evaluation)."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from truedraw_audit.commands.audit import audit
    from truedraw_audit.commands.backtest.command import backtest
    from truedraw_audit.commands.backtest.result import Backtest
    from truedraw_audit.commands.compact.command import compact
    from truedraw_audit.commands.compact.result import Compaction
    from truedraw_audit.commands.export.command import export
    from truedraw_audit.commands.export.result import Export
    from truedraw_audit.commands.monitor.command import monitor
    from truedraw_audit.commands.monitor.result import Monitoring
    from truedraw_audit.commands.plan.command import plan
    from truedraw_audit.commands.plan.result import Plan
    from truedraw_audit.core.errors import AuditError, AuditFailed
    from truedraw_audit.pipeline.metric_spec import Metric
    from truedraw_audit.reports import Report
    from truedraw_audit.targets.scoring_function import Requests
    from truedraw_audit.targets.spec import PolicyTarget, TableTarget

__all__ = [
    "AuditError",
    "AuditFailed",
    "Backtest",
    "Compaction",
    "Export",
    "Metric",
    "Monitoring",
    "Plan",
    "PolicyTarget",
    "Report",
    "Requests",
    "TableTarget",
    "audit",
    "backtest",
    "compact",
    "export",
    "monitor",
    "plan",
]

# Names are imported on first use, so that `truedraw --help` loads neither pydantic nor an array library.
_MODULE_BY_NAME = {
    "AuditError": "core.errors",
    "AuditFailed": "core.errors",
    "Backtest": "commands.backtest.result",
    "Compaction": "commands.compact.result",
    "Export": "commands.export.result",
    "Metric": "pipeline.metric_spec",
    "Monitoring": "commands.monitor.result",
    "Plan": "commands.plan.result",
    "PolicyTarget": "targets.spec",
    "Report": "reports",
    "Requests": "targets.scoring_function",
    "TableTarget": "targets.spec",
    "audit": "commands.audit",
    "backtest": "commands.backtest.command",
    "compact": "commands.compact.command",
    "export": "commands.export.command",
    "monitor": "commands.monitor.command",
    "plan": "commands.plan.command",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
