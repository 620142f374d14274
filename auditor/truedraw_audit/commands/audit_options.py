"""The options of `truedraw audit`."""

from typing import Annotated, Any

from truedraw_audit.core.option_model import Option
from truedraw_audit.pipeline.options import JobOptions


class AuditOptions(JobOptions):
    targets: Annotated[
        Any,
        Option(
            "A target policy to evaluate; see below. Repeat it to rank several.",
            "SPEC",
            flags=("--target",),
            repeatable=True,
        ),
    ] = ()
    title: Annotated[str | None, Option("A title for the top of the report.", "TEXT")] = None
