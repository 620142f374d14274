"""Generates click options from a command's option model."""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import click

from truedraw_audit.cli.startup import import_arrow_without_pandas
from truedraw_audit.core.locations import redact

if TYPE_CHECKING:
    from truedraw_audit.core.option_model import OptionGroup

TARGET_HELP = """
\b
A SPEC is [NAME=]KIND[:key=value,...]:
  uniform | uniform:items=80           equal probability for each eligible item
  greedy | epsilon-greedy:epsilon=0.05 | softmax:temperature=0.2 | plackett-luce:temperature=0.2
                                       on the logged scores; add scores=PATH for a new model's
  explicit:scores=PATH                 a file of probabilities for each request
  table:path=PATH                      item_id, probability and optionally position, for all requests
  column:name=COLUMN                   a flat log's column of the target's probabilities
"""

# The `--help` sections, each with the names of its option groups. Any other option is in the first section.
_HELP_SECTIONS = {
    "Options": (),
    "Rewards": ("RewardOptions",),
    "Filters": ("FilterOptions",),
    "Slates": ("WeightingOptions", "ExaminationOptions", "SlotOptions"),
    "Estimation": ("IntervalOptions", "AnalysisOptions", "FeatureOptions", "RewardModelOptions", "PropensityOptions"),
    "Checks": ("CheckOptions", "ForceOptions", "CommandOptions"),
    "Input": ("InputOptions", "TextOptions"),
    "Resources": ("Resources", "WorkerResources"),
}

log_argument = click.argument("log", nargs=-1, required=True)


class SingleValueOption(click.Option):
    """An option that rejects a second value, where click would silently keep the last."""

    def __init__(
        self,
        declarations: Sequence[str],
        default: object = None,
        validate: Callable[[Any], None] | None = None,
        **attributes: Any,
    ) -> None:
        super().__init__(declarations, multiple=True, callback=self._get_single_value, **attributes)
        self._default_value = default
        self._validate_value = validate

    def _get_single_value(self, context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
        if not values:
            return self._default_value
        if len(values) > 1:
            raise click.BadParameter(f"it takes one value, but got {' and '.join(map(_quote_value, values))}")
        if self._validate_value:
            self._validate_value(values[0])
        return values[0]


class ModelCommand(click.Command):
    """A command that also has a flag for each field of an option model, named as in `module:Class`.

    The model is imported when the command is invoked, so that `truedraw --help` does not load pydantic.
    """

    def __init__(self, *, model: str, epilog: str | None = TARGET_HELP, **attributes: Any) -> None:
        super().__init__(epilog=epilog, **attributes)
        self._model_name = model
        self._has_model_options = False

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._has_model_options:
            model = pkgutil.resolve_name(self._model_name)
            own_names, shared_names = _list_flag_fields(model)
            self.params = [
                *(_build_option(model, name) for name in own_names),
                *self.params,
                *(_build_option(model, name) for name in shared_names),
            ]
            self._has_model_options = True
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        model = pkgutil.resolve_name(self._model_name)
        records_by_title: dict[str, list[tuple[str, str]]] = {title: [] for title in _HELP_SECTIONS}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records_by_title[_find_help_section(model, parameter.name)].append(record)
        for title, records in records_by_title.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def invoke(self, ctx: click.Context) -> Any:
        import_arrow_without_pandas()
        return super().invoke(ctx)


def _find_help_section(model: type[OptionGroup], name: str | None) -> str:
    group_names = {group.__name__ for group in model.__mro__ if name in inspect.get_annotations(group)}
    return next((title for title, names in _HELP_SECTIONS.items() if group_names.intersection(names)), "Options")


def _list_flag_fields(model: type[OptionGroup]) -> tuple[list[str], list[str]]:
    """Return the fields that have flags, in `--help` order: the command's own, and those of the shared groups."""
    own_names: list[str] = []
    shared_names: list[str] = []
    for group in model.__mro__:
        names = own_names if group.__module__ == model.__module__ else shared_names
        names += [
            name for name in inspect.get_annotations(group) if name in model.model_fields and model.get_flags(name)
        ]
    return own_names, shared_names


def _build_option(model: type[OptionGroup], name: str) -> click.Option:
    """Return the flag of the field `name`. If omitted, it gives None, False or an empty value, which mean unset."""
    field = model.model_fields[name]
    option = model.get_option(name)
    value_type = _unwrap_type(field.annotation)
    declarations = [*model.get_flags(name), name]
    if value_type is bool:
        return click.Option(declarations, is_flag=True, help=option.help)

    default_text = option.default_text or (not field.is_required() and field.default)
    attributes: dict[str, Any] = {
        "help": f"{option.help} [default: {default_text}]" if default_text else option.help,
        "metavar": option.metavar,
        "required": field.is_required(),
    }
    if get_origin(value_type) is dict:
        has_several_values = get_origin(get_args(value_type)[1]) is tuple
        callback = _group_pairs if has_several_values else _parse_unique_pairs
        return click.Option(declarations, multiple=True, callback=callback, **attributes)
    if option.repeatable or get_origin(value_type) is tuple:
        return click.Option(declarations, multiple=True, **attributes)
    if option.choices:
        attributes["type"] = click.Choice(option.choices)
    elif get_origin(value_type) is Literal:
        attributes["type"] = click.Choice(get_args(value_type))
    elif value_type in (int, float) and not isinstance(field.default, str):
        # A number whose default is text, such as "5%", is parsed by the model.
        attributes["type"] = value_type
    return SingleValueOption(declarations, **attributes)


def _unwrap_type(annotation: Any) -> Any:
    """Return `T` for `T | None` and for `Annotated[T, ...]`, at any depth."""
    if get_origin(annotation) in (Annotated, UnionType):
        return _unwrap_type(next(argument for argument in get_args(annotation) if argument is not NoneType))
    return annotation


def _quote_value(value: object) -> str:
    return repr(redact(str(value)))


def _group_pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    values_by_key: dict[str, list[str]] = {}
    for text in texts:
        key, separator, value = text.partition("=")
        if not key or not separator:
            raise click.BadParameter(f"expected {parameter.metavar}, got {_quote_value(text)}")
        values_by_key.setdefault(key.strip(), []).append(value)
    return values_by_key


def _parse_unique_pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    values_by_key = _group_pairs(context, parameter, texts)
    for key, values in values_by_key.items():
        if len(values) > 1:
            raise click.BadParameter(f"{key!r} takes one value, but got {' and '.join(map(_quote_value, values))}")
    return {key: values[0] for key, values in values_by_key.items()}
