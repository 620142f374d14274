"""The options of `truedraw compact`."""

from typing import Annotated, Any

from truedraw_audit.core.option_groups import TextOptions
from truedraw_audit.core.option_model import Option
from truedraw_audit.core.option_types import DataSource, PathString
from truedraw_audit.core.options import WorkerResources


class CompactOptions(TextOptions, WorkerResources):
    source: Annotated[DataSource, Option("The log: a path, directory, glob or URL, or a list.", python_only=True)]
    out: Annotated[
        PathString,
        Option(
            "The directory or URL of the compacted log. It must be outside the input.",
            "DIRECTORY",
            flags=("--out", "-o"),
        ),
    ]
    erase_users: Annotated[
        Any,
        Option(
            "A file with one user id a line. These users' decisions, rewards and served records are removed from the "
            "output, including the days already written.",
            "FILE",
        ),
    ] = None
