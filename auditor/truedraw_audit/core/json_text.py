"""Parses the JSON text of a record's `context` or `features`, in every form that the readers accept."""

import re
from typing import Any

from pydantic_core import from_json

# A string, which is kept; or a non-finite number in any letter case; or a trailing comma.
_TOKEN_PATTERN = re.compile(
    r'"(?:[^"\\]|\\.)*"|(?P<nan>-?nan)|(?P<infinity>inf(?:inity)?)|(?P<comma>,(?=\s*[]}]))', re.I
)
_REPLACEMENTS = {"nan": "NaN", "infinity": "Infinity", "comma": ""}


def parse_json_text(text: str) -> Any:
    """Parse JSON with the extensions of the readers' parser: NaN, infinities and trailing commas."""
    try:
        return from_json(text)
    except ValueError:
        return from_json(_TOKEN_PATTERN.sub(lambda match: _REPLACEMENTS.get(match.lastgroup or "", match[0]), text))
