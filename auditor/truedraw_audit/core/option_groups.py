"""The option groups whose values a report records.

To add an option, add a field to a group, and a keyword to each public function whose model inherits that group.
"""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.option_model import Option, OptionGroup
from truedraw_audit.core.option_types import (
    ClusterBy,
    DataSource,
    DecimalMark,
    DurationValue,
    EmptyReward,
    Encoding,
    Filters,
    RewardMerge,
    StringTuple,
    Time,
)

GRADIENT_BOOSTING = "gradient-boosting"


class TextOptions(OptionGroup):
    encoding: Annotated[
        Encoding | None, Option("The encoding of text files, if not UTF-8, UTF-16, UTF-32 or Windows-1252.", "NAME")
    ] = None
    time_format: Annotated[
        str | None,
        Option("The format of ambiguous times: '%d/%m/%Y %H:%M', '%s' for epoch seconds, 'excel', etc.", "FORMAT"),
    ] = None


class InputOptions(TextOptions):
    columns: Annotated[
        dict[str, str],
        Option(
            "The column of a flat log that holds item, propensity, reward, request_id, user_id, position, timestamp, "
            "model_version, n_eligible, sample_weight or sample_rate. A dot in NAME selects a field of nested JSON. "
            "For a side file, prefix ROLE with rewards., scores., predictions. or table.",
            "ROLE=NAME",
            flags=("--column",),
        ),
    ] = {}
    decimal: Annotated[DecimalMark | None, Option("The decimal mark, where a file is ambiguous.")] = None


class FilterOptions(OptionGroup):
    surface: Annotated[str | None, Option("The surface to use, in a log that has several.", "NAME")] = None
    where: Annotated[
        Filters,
        Option(
            "Use only decisions with this value of a context field or column, model_version, policy, producer, "
            "position or day. Several values of one field are alternatives.",
            "FIELD=VALUE",
        ),
    ] = {}
    since: Annotated[
        Time | None, Option("Use only decisions at or after this ISO time, in UTC unless it has a zone.", "TIME")
    ] = None
    until: Annotated[
        Time | None, Option("Use only decisions before this time. Their later rewards still count.", "TIME")
    ] = None
    sampled: Annotated[bool, Option("The log is a deliberate sample, so gaps in seq are not lost records.")] = False


class SlotOptions(OptionGroup):
    slots: Annotated[int | None, Field(ge=1), Option("Evaluate only this many leading slots of each slate.", "N")] = (
        None
    )


class RewardOptions(OptionGroup):
    rewards: Annotated[
        DataSource,
        Option(
            "Reward events stored outside the log: records, or rows of request_id and value.", "PATH", repeatable=True
        ),
    ] = None
    metrics: Annotated[
        Any,
        Option(
            "A metric, as [NAME=]REWARD[/REWARD][:key=value,...], where REWARD is a reward's name or a flat log's "
            "column, and A/B is a ratio of means. The keys are window, merge, lower_is_better, path and guardrail. "
            "Repeat it for several; the first is the primary metric.",
            "METRIC",
            flags=("--metric",),
            repeatable=True,
        ),
    ] = ()
    reward_name: Annotated[
        str | None, Option("The reward to use, in a log that has several: the short form of one metric.", "NAME")
    ] = None
    reward_window: Annotated[
        DurationValue | None,
        Option(
            "The attribution window, such as 30m or 7d. Later rewards do not count, and decisions whose window is "
            "still open are filtered out.",
            "DURATION",
        ),
    ] = None
    as_of: Annotated[
        Time | None, Option("The time up to which rewards are complete.", "TIME", "the time of the last rewards")
    ] = None
    reward_merge: Annotated[RewardMerge, Option("How to combine several rewards for one slot.")] = "sum"
    empty_reward: Annotated[
        EmptyReward | None, Option("The meaning of an empty reward cell.", default_text="zero if no cell is 0")
    ] = None
    lower_is_better: Annotated[bool, Option("The reward is a cost, such as a complaint.")] = False


class PropensityOptions(OptionGroup):
    propensities: Annotated[
        str | None,
        Option(
            "Estimate propensities that were not logged, from counts[:by=FIELD+FIELD], uniform[:items=N], "
            "table:path=PATH, or the logging policy, such as softmax:temperature=0.5.",
            "SPEC",
        ),
    ] = None
    assume_random: Annotated[
        bool,
        Option(
            "Declare that the logging policy sampled exactly as --propensities specifies. Without this, estimated "
            "propensities give no conclusion."
        ),
    ] = False


class BaselineOptions(OptionGroup):
    baseline: Annotated[Any, Option("The policy that lifts are relative to.", "SPEC", "the logging policy")] = None


def _validate_model(model: object) -> object:
    is_known_name = isinstance(model, str) and model == GRADIENT_BOOSTING
    if not is_known_name and not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise ValueError(f"must be {GRADIENT_BOOSTING} or, from Python, an object with fit and predict")
    return model


class RewardModelOptions(OptionGroup):
    predictions: Annotated[
        DataSource, Option("The predictions of your reward model. The primary estimator becomes SNDR.", "PATH")
    ] = None
    model: Annotated[
        Any,
        AfterValidator(_validate_model),
        Option(
            "Fit a reward model to the log; requires the [models] extra. The primary estimator becomes SNDR.",
            choices=(GRADIENT_BOOSTING,),
        ),
    ] = None

    @model_validator(mode="after")
    def _reject_two_models(self) -> Self:
        if self.predictions is not None and self.model is not None:
            raise AuditError("--predictions and --model are mutually exclusive; pass one of them")
        return self


class FeatureOptions(OptionGroup):
    features: Annotated[
        StringTuple,
        Option(
            "A column or context field that a reward model or a scoring model may read. It must be known before the "
            "decision.",
            "NAME",
            flags=("--feature",),
        ),
    ] = ()


def _validate_segment_field(field: str | None) -> str | None:
    if field == "user_id":
        raise ValueError("must be another field, so that the report contains no user ids")
    return field


class AnalysisOptions(OptionGroup):
    by: Annotated[
        str | None,
        AfterValidator(_validate_segment_field),
        Option("Segment the result by a context field or column, model_version, policy, position or day.", "FIELD"),
    ] = None
    clip: Annotated[
        float | None,
        Field(gt=0),
        Option("The maximum importance weight in clipped IPS.", "WEIGHT", "the square root of the row count"),
    ] = None
    reward_cap: Annotated[
        float | None,
        Option(
            "An upper bound on the expected reward of a slot outside the logging policy's support.",
            "REWARD",
            "the largest logged reward",
        ),
    ] = None
    reference: Annotated[
        DataSource,
        Option("A sample of recent traffic, to compare with the log's contexts.", "PATH", repeatable=True),
    ] = None


class IntervalOptions(OptionGroup):
    cluster_by: Annotated[
        ClusterBy,
        Option("Which rows the intervals treat as dependent. auto clusters by user if possible, else by request."),
    ] = "auto"
    confidence: Annotated[float, Field(gt=0, lt=1), Option("The confidence level of the intervals.", "LEVEL")] = 0.95


class ForceOptions(OptionGroup):
    force: Annotated[
        bool,
        Option(
            "Produce the output even if the log fails its checks. The verdict is unchanged, and no conclusion or "
            "recommendation is given."
        ),
    ] = False


class CheckOptions(OptionGroup):
    fail_on: Annotated[
        StringTuple,
        Option("Fail on the warnings of the check with this code, or with warn, of any check.", "warn|CODE"),
    ] = ()
    ignore: Annotated[StringTuple, Option("Skip the check with this code. The report records that.", "CODE")] = ()
    thresholds: Annotated[
        dict[str, dict[str, float]],
        Option('Thresholds by check code, as in {"coverage": {"fail": 0.1}}.', python_only=True),
    ] = {}


# pydantic orders fields from the last base class to the first.
class RecordedOptions(
    CheckOptions,
    ForceOptions,
    IntervalOptions,
    AnalysisOptions,
    FeatureOptions,
    RewardModelOptions,
    BaselineOptions,
    PropensityOptions,
    RewardOptions,
    SlotOptions,
    FilterOptions,
    InputOptions,
):
    """Every group of this module."""
