"""Parsing of saved JSON reports."""

import json

from pydantic import ValidationError

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.options import Options
from truedraw_audit.reports.escaping import escape_control_characters
from truedraw_audit.reports.result import Result


def parse_report[R: Result](report_class: type[R], text: str | bytes, *, source_name: str) -> R:
    """Parse `text` as `report_class`, ignoring unknown fields. Errors refer to the input as `source_name`."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AuditError(f"{source_name} is not JSON ({error}); save a report with --format json") from None
    version = data.get("v") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise AuditError(f"{source_name} is not a truedraw report: it has no integer version field `v`")
    supported_version = report_class.model_fields["v"].default
    if version > supported_version:
        raise AuditError(
            f"{source_name} is a version {version} report, and this release reads version {supported_version}; "
            "upgrade truedraw"
        )
    # `Options` rejects unknown keys as user errors, but in a saved report they come from a later release.
    if isinstance(options := data.get("options"), dict):
        data["options"] = {key: value for key, value in options.items() if key in Options.model_fields}
    try:
        return report_class.model_validate_json(json.dumps(data))
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = escape_control_characters(".".join(map(str, first_error["loc"])))
        raise AuditError(f"{source_name} is not a valid report: {field_path}: {first_error['msg']}") from None
