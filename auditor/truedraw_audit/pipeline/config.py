"""Settings from `truedraw.toml`, or from `[tool.truedraw]` in `pyproject.toml`."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from truedraw_audit.assessment.check_runner import validate_check_settings
from truedraw_audit.core.errors import AuditError, OptionError
from truedraw_audit.core.option_groups import CheckOptions
from truedraw_audit.core.option_model import Option, format_option_value
from truedraw_audit.pipeline.metric_spec import MetricSpec, parse_metric
from truedraw_audit.pipeline.options import WeightingOptions


class Config(WeightingOptions, CheckOptions):
    """The options that a configuration file can set. Its keys have hyphens for underscores."""

    metric: Annotated[tuple[Any, ...], Option("The `MetricSpec` of each [[metric]] table.", python_only=True)] = ()

    def merge_checks(self, arguments: CheckOptions) -> dict[str, Any]:
        """Return the fields of `CheckOptions`: `arguments` extend the file's lists, and override single thresholds."""
        return {
            "fail_on": tuple(dict.fromkeys(self.fail_on + arguments.fail_on)),
            "ignore": tuple(dict.fromkeys(self.ignore + arguments.ignore)),
            "thresholds": {
                code: self.thresholds.get(code, {}) | arguments.thresholds.get(code, {})
                for code in self.thresholds | arguments.thresholds
            },
        }


_KEY_BY_FIELD = {name: name.replace("_", "-") for name in Config.model_fields}


def load_config(path: str | None) -> Config:
    """Load the file at `path`, or if that is None, the nearest one in the working directory or its ancestors.

    Raises:
        AuditError: The file is unreadable, or has an unknown key or an invalid value.
    """
    if path is not None:
        table = _read_table(Path(path))
        if table is None:
            raise AuditError(f"{path} has no [tool.truedraw] table")
        return _parse_table(Path(path), table)
    for directory in (Path.cwd(), *Path.cwd().parents):
        for candidate_path in (directory / "truedraw.toml", directory / "pyproject.toml"):
            if candidate_path.is_file() and (table := _read_table(candidate_path)) is not None:
                return _parse_table(candidate_path, table)
    return Config.model_construct()


def _read_table(path: Path) -> Any:
    """Return the file's truedraw settings, or None for a `pyproject.toml` that has none."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise AuditError(f"can't read {path}: {error.strerror}") from None
    except ValueError as error:
        raise AuditError(f"{path} is not valid TOML in UTF-8: {error}") from None
    if path.name != "pyproject.toml":
        return document
    tool_table = document.get("tool")
    return tool_table.get("truedraw") if isinstance(tool_table, dict) else None


def _parse_table(path: Path, table: Any) -> Config:
    if not isinstance(table, dict):
        raise AuditError(f"{path}: tool.truedraw must be a table, got {format_option_value(table)}")
    valid_keys = _KEY_BY_FIELD.values()
    if unknown_keys := sorted(set(table) - set(valid_keys)):
        raise AuditError(f"{path}: unknown key {unknown_keys[0]!r}; the valid keys are {', '.join(valid_keys)}")
    table = table | {"metric": _parse_metrics(path, table.get("metric", []))}
    try:
        config = Config.from_mapping({name: table[key] for name, key in _KEY_BY_FIELD.items() if key in table})
        validate_check_settings(config)
    except OptionError as error:
        raise AuditError(f"{path}: {_KEY_BY_FIELD.get(error.option, error.option)}: {error.reason}") from None
    return config


def _parse_metrics(path: Path, tables: object) -> tuple[MetricSpec, ...]:
    """Parse the `[[metric]]` tables. A metric's relative `path` is relative to the configuration file."""
    if not isinstance(tables, list):
        raise AuditError(f"{path}: metric must be an array of tables; write [[metric]]")
    try:
        specs = list(map(parse_metric, tables))
    except ValueError as error:
        raise AuditError(f"{path}: metric {error}") from None
    return tuple(
        replace(spec, path=str(path.parent / spec.path))
        if isinstance(spec.path, str) and "://" not in spec.path
        else spec
        for spec in specs
    )
