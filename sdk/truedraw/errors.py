"""The exceptions that the SDK raises. A sink failure raises neither: it is counted in `Stats` and logged."""


class ConfigurationError(ValueError):
    """A policy, logger or sink was constructed with an invalid setting."""


class ArgumentError(ValueError):
    """A call had an invalid argument. Nothing was drawn or recorded."""
