"""The JSON Schemas of `--format json`. `python -m truedraw_audit.commands.schemas DIRECTORY` writes them."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from truedraw.records import write_schemas
from truedraw_audit.aggregates.weightings import WEIGHTINGS
from truedraw_audit.commands.backtest.result import Backtest
from truedraw_audit.commands.compact.manifest import build_format_schema
from truedraw_audit.commands.compact.result import Compaction
from truedraw_audit.commands.export.result import Export
from truedraw_audit.commands.monitor.history import build_history_schema
from truedraw_audit.commands.monitor.result import Monitoring
from truedraw_audit.commands.plan.result import Plan
from truedraw_audit.reports import Report
from truedraw_audit.reports.result import Result

_RESULT_CLASSES: dict[str, type[Result]] = {
    "report": Report,
    "backtest": Backtest,
    "plan": Plan,
    "export": Export,
    "compact": Compaction,
    "monitor": Monitoring,
}


def build_schemas() -> dict[str, dict[str, Any]]:
    """Return the schemas by file name."""
    schemas = {f"{name}.schema.json": _build_schema(name, cls) for name, cls in _RESULT_CLASSES.items()}
    return schemas | {
        "compacted-log.schema.json": build_format_schema(),
        "monitor-history.schema.json": build_history_schema(),
    }


def _build_schema(name: str, result_class: type[Result]) -> dict[str, Any]:
    schema = result_class.model_json_schema(mode="serialization")
    # A later release may add options.
    del schema["$defs"]["Options"]["additionalProperties"]
    schema["required"].insert(0, "v")
    # The models hold a weighting's name as a plain string, because they are in a lower layer than the registry.
    for model_schema in schema, *schema["$defs"].values():
        if weighting_schema := model_schema.get("properties", {}).get("weighting"):
            weighting_schema["anyOf"] = [{"enum": list(WEIGHTINGS), "type": "string"}, {"type": "null"}]
    title = f"truedraw {name}, version {result_class.model_fields['v'].default}"
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": title}


if __name__ == "__main__":
    write_schemas("truedraw_audit.commands.schemas", build_schemas())
