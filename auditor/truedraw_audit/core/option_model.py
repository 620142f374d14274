"""The base class of option groups, and the metadata from which flags, `--help` and docstrings are generated."""

import difflib
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from truedraw_audit.core.errors import OptionError
from truedraw_audit.core.locations import redact


@dataclass(frozen=True)
class Option:
    """`Annotated` metadata that describes a field of an `OptionGroup` to users.

    Attributes:
        help: The description, for `--help` and for the docstrings of the public functions.
        metavar: The value's placeholder in `--help`.
        default_text: What an unset option means, where the field's default does not say it.
        flags: The command-line names, if not the field's name with hyphens.
        choices: The names that the flag accepts, where the field's type is not a `Literal`.
        repeatable: Whether the flag can be repeated. Tuple and dict fields always can.
        python_only: Whether the option is a keyword with no flag.
    """

    help: str
    metavar: str | None = None
    default_text: str | None = None
    flags: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    repeatable: bool = False
    python_only: bool = False


class OptionGroup(BaseModel):
    """Related options. A command's model inherits the groups that it accepts, and rejects every other option."""

    # With `defer_build`, a run compiles validators only for the models that it instantiates.
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def get_option(cls, name: str) -> Option:
        return next(item for item in cls.model_fields[name].metadata if isinstance(item, Option))

    @classmethod
    def get_flags(cls, name: str) -> tuple[str, ...]:
        """Return the command-line names of the field `name`, the long one first; none if it is Python-only."""
        option = cls.get_option(name)
        if option.python_only:
            return ()
        return option.flags or (f"--{name.replace('_', '-')}",)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate the arguments of a public function, passed as `locals()` in its first statement.

        An argument is unset if it is None, empty or its default. The entry `unknown_options` holds the function's
        `**` parameter, so that an unknown keyword raises the same error as an invalid value.

        Raises:
            OptionError: An option is unknown, or its value is invalid.
        """
        values = {name: value for name, value in arguments.items() if name != "unknown_options"}
        values |= arguments.get("unknown_options", {})
        return cls.from_mapping({name: value for name, value in values.items() if not cls._is_unset(name, value)})

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and raise an `OptionError` for the first that is invalid."""
        try:
            return cls(**values)
        except ValidationError as error:
            detail = error.errors()[0]
        name, *nested_keys = (key for key in detail["loc"] if isinstance(key, str))
        if detail["type"] == "extra_forbidden":
            reason = "unknown option for this command"
        elif detail["type"] == "value_error":
            reason = str(detail["ctx"]["error"])
        else:
            reason = detail["msg"][0].lower() + detail["msg"][1:]
        # The error's own input may already be converted, and the user should see the value as they wrote it.
        value = detail["input"] if nested_keys else values.get(name)
        reason += f", got {format_option_value(value)}"
        if name not in cls.model_fields:
            suggestions = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=0.7)
            raise OptionError(name, f"{reason}; did you mean {suggestions[0]}?" if suggestions else reason)
        if nested_keys:
            raise OptionError(".".join([name, *nested_keys]), reason)
        raise OptionError(name, reason, next(iter(cls.get_flags(name)), None))

    @classmethod
    def _is_unset(cls, name: str, value: object) -> bool:
        field = cls.model_fields.get(name)
        if field is None or field.is_required():
            return False
        if value is None or (isinstance(value, list | tuple | dict) and not value):
            return True
        return type(value) is type(field.default) and bool(value == field.default)

    def convert_to[G: OptionGroup](self, group: type[G]) -> G:
        """Return a `group` with the values of the fields that both models have, and defaults for its other fields."""
        return group.model_construct(**{name: value for name, value in self if name in group.model_fields})


def format_option_value(value: object) -> str:
    """Format `value` for an error message, with no URL credentials and no contents of a table."""
    if isinstance(value, str):
        return repr(redact(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_option_value, value))}]"
    if value is None or isinstance(value, int | float) or type(value).__module__ == "datetime":
        return str(value)
    return f"a value of type {type(value).__name__}"


def document_options[F: Callable[..., Any]](model: type[OptionGroup]) -> Callable[[F], F]:
    """Return a decorator that completes a docstring's `Args:` section with the help of `model`'s other fields."""

    def complete_docstring(function: F) -> F:
        # `python -OO` removes docstrings.
        if function.__doc__:
            documented_names = re.findall(r"^    (\w+):", function.__doc__, re.MULTILINE)
            entries = [
                textwrap.fill(f"    {name}: {model.get_option(name).help}", 116, subsequent_indent=" " * 8)
                for name in function.__code__.co_varnames
                if name in model.model_fields and name not in documented_names
            ]
            function.__doc__ = function.__doc__.replace("\n\nReturns:", "\n".join(["", *entries, "", "Returns:"]))
        return function

    return complete_docstring
