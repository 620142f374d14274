"""Source locations of rows.

Workers read ranges of a file ("spans") in parallel, so none knows how many lines precede its span. A row's location
is therefore one integer that packs its span index and its line within that span, and is resolved to `file:line` last.
Spans are opened in file order, so locations sort as `file:line` does, for any span size.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

SPAN_SHIFT = 32
_URL_SECRETS_PATTERN = re.compile(r"(?<=://)[^\s]*@|\?[^\s,]*")


def redact(text: str) -> str:
    """Remove the credentials and the query string from any URL in `text`."""
    return _URL_SECRETS_PATTERN.sub("", text) if "://" in text else text


@dataclass
class Locator:
    """The registry of spans, which resolves locations."""

    _file_names: list[str] = field(default_factory=list)
    _line_offsets: list[int | None] = field(default_factory=list)
    _line_counts: dict[int, int] = field(default_factory=dict)
    _shared_spans: dict[tuple[str, str], int] = field(default_factory=dict)

    def open_span(self, file_name: str, line_offset: int | None = 0) -> int:
        """Register a span, and return its base location. Adding a 1-based line number to that gives a location.

        Args:
            file_name: The file that contains the span.
            line_offset: The number of lines before the span, or None if it starts where the previous span ends.
        """
        self._file_names.append(redact(file_name))
        self._line_offsets.append(line_offset)
        return (len(self._file_names) - 1) << SPAN_SHIFT

    def open_shared_span(self, file_name: str, file_id: str) -> int:
        """Return the base location of a span that covers a whole file. Only the first call for a file registers it."""
        if (file_name, file_id) not in self._shared_spans:
            self._shared_spans[file_name, file_id] = self.open_span(file_name)
        return self._shared_spans[file_name, file_id]

    def reserve_file(self, file_name: str) -> Locator:
        """Register a whole file as one span, and return a locator with which a worker can split it."""
        return _FileLocator(base_location=self.open_span(file_name))

    def record_line_counts(self, line_counts: Mapping[int, int]) -> None:
        """Record the number of lines in each span, keyed by its base location."""
        self._line_counts.update({base >> SPAN_SHIFT: line_count for base, line_count in line_counts.items()})

    def list_line_offsets(self) -> list[int]:
        """Return the number of lines before each span, with 0 for a span that continues the previous one."""
        return [line_offset or 0 for line_offset in self._line_offsets]

    def resolve(self, location: int) -> tuple[str, int]:
        """Return the file name and the line number of a location."""
        span, line = divmod(int(location), 1 << SPAN_SHIFT)
        while (line_offset := self._line_offsets[span]) is None:
            span -= 1
            line += self._line_counts[span]
        return self._file_names[span], line_offset + line

    def describe(self, location: int) -> str:
        """Return a location as `file:line`."""
        file_name, line = self.resolve(location)
        return f"{file_name}:{line}"


@dataclass
class _FileLocator(Locator):
    """Returns locations within one span of another locator. Every line offset must be known."""

    base_location: int = 0

    def open_span(self, file_name: str, line_offset: int | None = 0) -> int:
        assert line_offset is not None
        return self.base_location + line_offset
