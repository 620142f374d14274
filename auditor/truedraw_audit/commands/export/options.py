"""The options of `truedraw export`."""

from typing import Annotated, Any, Self

from pydantic import model_validator

from truedraw_audit.core.errors import OptionError
from truedraw_audit.core.option_groups import FeatureOptions, PropensityOptions, RewardOptions, SlotOptions
from truedraw_audit.core.option_model import Option
from truedraw_audit.core.option_types import PathString
from truedraw_audit.pipeline.options import CommandOptions, WeightingOptions


class RequestExportOptions(FeatureOptions, CommandOptions):
    """The options that apply with `--requests`, which exports no rewards, propensities or weights."""

    out: Annotated[
        PathString, Option("The Parquet file to write. It must be outside the input.", "PATH", flags=("--out", "-o"))
    ]
    overwrite: Annotated[bool, Option("Replace the output file if it exists.")] = False
    requests: Annotated[
        bool, Option("Export only the requests, with no rewards or sampled items, for a new model to score.")
    ] = False


class ExportOptions(RequestExportOptions, WeightingOptions, PropensityOptions, RewardOptions, SlotOptions):
    targets: Annotated[
        Any,
        Option(
            "Add a column of this target policy's importance weights; see below.",
            "SPEC",
            flags=("--target",),
            repeatable=True,
        ),
    ] = ()

    @model_validator(mode="after")
    def _reject_impression_options(self) -> Self:
        impression_options = sorted(self.model_fields_set - RequestExportOptions.model_fields.keys())
        if self.requests and impression_options:
            name = impression_options[0]
            raise OptionError(name, "has no effect with --requests; remove one of them", self.get_flags(name)[0])
        return self
