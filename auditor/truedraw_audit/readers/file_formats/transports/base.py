"""The interface that every transport implements."""

from typing import Protocol

from truedraw_audit.readers.file_formats.lines import LineBatch


class Wrapper(Protocol):
    """One layer of a transport. Implementations are hashable and picklable."""

    @property
    def description(self) -> str:
        """A noun phrase for the report."""

    def unwrap(self, lines: LineBatch) -> None:
        """Replace each line by its payload. A line that does not have this wrapper is left unchanged."""
