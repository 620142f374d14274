"""The opening of a report."""

from typing import NamedTuple


class Summary(NamedTuple):
    text: str
    next_step: str

    def with_sentence(self, sentence: str) -> Summary:
        return Summary(f"{self.text} {sentence}".rstrip(), self.next_step)
