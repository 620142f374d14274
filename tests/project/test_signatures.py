"""The signatures and docstrings of the public API."""

import inspect
import re

import pytest

import truedraw
import truedraw_audit
from truedraw_audit.commands.audit_options import AuditOptions
from truedraw_audit.commands.backtest.options import BacktestOptions
from truedraw_audit.commands.compact.options import CompactOptions
from truedraw_audit.commands.export.options import ExportOptions
from truedraw_audit.commands.monitor.options import MonitorOptions
from truedraw_audit.commands.plan.options import PlanOptions

MODEL_BY_COMMAND = {
    "audit": AuditOptions,
    "backtest": BacktestOptions,
    "compact": CompactOptions,
    "export": ExportOptions,
    "monitor": MonitorOptions,
    "plan": PlanOptions,
}


def get_named_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name: parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}


@pytest.mark.parametrize("package", [truedraw, truedraw_audit], ids=lambda package: package.__name__)
def test_every_public_signature_can_be_inspected(package):
    public_objects = [getattr(package, name) for name in package.__all__]
    methods = [member for cls in filter(inspect.isclass, public_objects) for member in vars(cls).values()]
    unresolvable_names = []
    for function in filter(inspect.isfunction, public_objects + methods):
        try:
            inspect.signature(function)
        except NameError:
            unresolvable_names.append(function.__qualname__)
    assert unresolvable_names == []


@pytest.mark.parametrize(("command", "model"), MODEL_BY_COMMAND.items())
def test_keywords_and_defaults_equal_the_option_model(command, model):
    parameters = get_named_parameters(getattr(truedraw_audit, command))
    expected_defaults = {
        # A signature has None where the model has an empty dict, which would be a mutable default.
        name: inspect.Parameter.empty if field.is_required() else None if field.default == {} else field.default
        for name, field in model.model_fields.items()
    }
    assert {name: parameter.default for name, parameter in parameters.items()} == expected_defaults


@pytest.mark.parametrize("command", MODEL_BY_COMMAND)
def test_docstring_describes_each_parameter_once(command):
    function = getattr(truedraw_audit, command)
    arguments_section = function.__doc__.partition("Args:")[2].partition("Returns:")[0]
    documented_names = re.findall(r"^    (\w+): \S", arguments_section, re.MULTILINE)
    assert sorted(documented_names) == sorted(get_named_parameters(function))
