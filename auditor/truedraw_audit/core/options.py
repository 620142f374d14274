"""The options of a run. `Options` affect the result and are recorded in it; `Resources` never affect it."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Annotated, Any

from pydantic import Field, InstanceOf

from truedraw_audit.core.option_groups import RecordedOptions
from truedraw_audit.core.option_model import Option, OptionGroup
from truedraw_audit.core.option_types import MemorySize, PathString, PositiveCount, StringTuple


class Options(RecordedOptions):
    """The options that were in effect. Files, policies, models and durations are recorded as text."""

    rewards: StringTuple = ()
    metrics: StringTuple = ()
    reward_window: str | None = None  # type: ignore[assignment]
    baseline: str | None = None
    predictions: str | None = None
    model: str | None = None
    reference: StringTuple = ()
    weighting: str | None = None
    # The given examination of each slot.
    examination: Annotated[tuple[float, ...], Field(strict=False)] | None = None


class WorkerResources(OptionGroup):
    """What a run may use. Unset values are derived from the machine and the size of the input."""

    workers: Annotated[
        PositiveCount | None,
        Option("The number of concurrent tasks.", "N", "the CPU count, within the memory budget"),
    ] = None
    memory: Annotated[MemorySize | None, Option("The memory budget.", "SIZE", "2GB")] = None
    scheduler: Annotated[Any, Option("Run on this Dask scheduler; requires the [dask] extra.", "ADDRESS")] = None
    executor: Annotated[
        InstanceOf[Executor] | None, Option("Run the tasks on this `concurrent.futures.Executor`.", python_only=True)
    ] = None
    chunk_bytes: Annotated[
        PositiveCount | None, Option("The number of input bytes that one task reads.", python_only=True)
    ] = None
    progress: Annotated[
        Callable[[float], None] | None,
        Option("A function that is called with the completed fraction of the work.", python_only=True),
    ] = None

    @property
    def has_remote_workers(self) -> bool:
        """Whether tasks may run in other processes."""
        return self.scheduler is not None or self.executor is not None


class Resources(WorkerResources):
    """The resources of a run that joins records."""

    scratch: Annotated[
        PathString | None,
        Option(
            "A directory or URL, shared by all workers, for data that exceeds the memory budget.",
            "DIRECTORY",
            "the temporary directory",
        ),
    ] = None
    buckets: Annotated[PositiveCount | None, Option("The number of hash buckets in the join.", python_only=True)] = None
