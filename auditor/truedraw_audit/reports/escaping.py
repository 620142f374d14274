"""Escaping of ids, field names and file names, which come from a log and must be displayed literally."""

import re

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|~$]|:(?=//)|(?<=www)\.|^[-+=#](?!\d)", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# A backslash doesn't stop a code host from turning these into mentions, references and emoji.
_CODE_HOST_SYNTAX = re.compile(r"(@|#(?=\d)|:(?=[a-z][\w\\+-]*:))")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with control, invisible and bidirectional characters as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode("ascii") for char in text)


def escape_markdown(text: str) -> str:
    """Return Markdown that renders as the literal `text` in a paragraph, a list item or a table cell."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text).strip()).translate(_HTML_ENTITIES)
    return _CODE_HOST_SYNTAX.sub(r"\1&#8203;", _LIST_NUMBER.sub(r"\1\\\2", escaped))
