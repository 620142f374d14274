"""The option models that commands build on. Importing this module loads no array library, so `--help` stays fast."""

from typing import Annotated, Any

from pydantic import AfterValidator

from truedraw_audit.core.option_groups import CheckOptions, FilterOptions, ForceOptions, InputOptions, RecordedOptions
from truedraw_audit.core.option_model import Option, OptionGroup
from truedraw_audit.core.option_types import DataSource, PathString
from truedraw_audit.core.options import Resources


def _validate_weighting(name: str) -> str:
    # Imported here, because `--help` must not load numpy.
    from truedraw_audit.aggregates.weightings import WEIGHTINGS

    if name not in WEIGHTINGS:
        raise ValueError(f"must be one of {', '.join(WEIGHTINGS)}")
    return name


class WeightingOptions(OptionGroup):
    weighting: Annotated[
        Annotated[str, AfterValidator(_validate_weighting)] | None,
        Option(
            "The importance weights for slates, such as whole-slate, prefix, item-position or position-based. All but "
            "whole-slate declare a click model, and need far less data.",
            "NAME",
            "whole-slate; with too little data, an estimate that assumes a click model and has no conclusion",
        ),
    ] = None


class ExaminationOptions(OptionGroup):
    examination: Annotated[
        Any,
        Option(
            "The examination curve of position-based weights: a CSV file with the columns position and "
            "examination or, from Python, one number for each slot.",
            "PATH",
            "estimated from the log",
        ),
    ] = None


class CommandOptions(CheckOptions, ForceOptions, FilterOptions, InputOptions, Resources):
    """The options of every command that reads a log."""

    source: Annotated[
        DataSource,
        Option(
            "The log: a path, directory, glob, URL, DataFrame, Arrow table or mapping of columns, or a list of those.",
            python_only=True,
        ),
    ]
    config: Annotated[
        PathString | None,
        Option(
            "A TOML file that sets thresholds, fail-on, ignore, weighting and metrics.",
            "PATH",
            "the nearest truedraw.toml or pyproject.toml",
        ),
    ] = None


class JobOptions(ExaminationOptions, WeightingOptions, RecordedOptions, CommandOptions):
    """Every option that the pipeline reads."""
