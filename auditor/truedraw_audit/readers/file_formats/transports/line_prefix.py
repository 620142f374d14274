"""Lines of the form `PREFIX {...}`, as `kubectl logs --timestamps`, CloudWatch and syslog write them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow.compute as pc

from truedraw_audit.readers.file_formats.lines import LineBatch, slice_texts


@dataclass(frozen=True)
class LinePrefix:
    description: ClassVar[str] = "lines with a prefix"

    def unwrap(self, lines: LineBatch) -> None:
        # Searching for the quote first skips any braces in the prefix.
        starts = pc.find_substring(lines.texts, '{"').to_numpy()
        if (starts < 0).any():
            starts = np.where(starts < 0, pc.find_substring(lines.texts, "{").to_numpy(), starts)
        lines.texts = slice_texts(lines.texts, np.maximum(starts, 0))
