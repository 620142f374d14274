"""Vowpal Wabbit's `cb` and `cb_adf` text formats, decoded to the columns of a flat log."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask
from truedraw_audit.core.errors import AuditError
from truedraw_audit.core.locations import SPAN_SHIFT, Locator
from truedraw_audit.readers.column_reader import ValueFormat
from truedraw_audit.readers.converters.arrays import Integers, match_regex, set_null, to_mask, wrap_valid_column
from truedraw_audit.readers.file_formats.base import (
    DecodedColumns,
    FileSplit,
    Kinds,
    OpenedFile,
    RejectedLines,
    RejectionReason,
)
from truedraw_audit.readers.file_formats.lines import LINE_TOO_LONG, MAX_LINE_SIZE, LineBatch, TextFile, slice_texts

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# `action:cost:probability`. A token that starts with an apostrophe is a tag.
_LABEL = rf"[^\s:|',;]+:{_NUMBER}:{_NUMBER}"
_LABELED_LINE = re.compile(rf"[ \t]*(?:\w+(?::{_NUMBER})?[ \t]+)*{_LABEL}(?:[ \t][^|]*)?\|")
_SHARED_LINE = r"^[ \t]*shared[\s|]"
_UNSUPPORTED_LINE = re.compile(r"\s*(?P<label_type>ccb|slates|ca) [^|]*\|")
_BLANK_LINE = re.compile(rb"(?s).*\n[ \t]*\n")
_DEFAULT_NAMESPACE = "features"
_SAMPLE_LINE_COUNT = 2_000
_MAX_FEATURE_COLUMNS = 200


@dataclass(frozen=True)
class VwTextDecoder:
    # Whether an event is a block with one line for each action (`cb_adf`), and not a single line (`cb`).
    is_multiline: bool
    feature_columns: tuple[str, ...]
    value_format: ValueFormat = ValueFormat()

    def list_keys(self, splits: Sequence[FileSplit]) -> list[str]:
        return []

    def decode(self, splits: Sequence[FileSplit], kinds: Kinds) -> DecodedColumns:
        lines = LineBatch.load(splits)
        undecodable_locations = [rejected.locations for rejected in lines.rejected_lines]
        lines.drop(match_regex(lines.texts, r"^[\s\x1a]*$"))
        if not len(lines.texts):
            return lines.build_result({name: wrap_valid_column(lines.texts) for name in kinds})
        bar_indices = pc.find_substring(lines.texts, "|").to_numpy()
        prefixes = slice_texts(lines.texts, 0, np.maximum(bar_indices, 0))
        labels = _parse_labels(prefixes)

        is_first_line = np.ones(len(prefixes), bool)
        is_shared = np.zeros(len(prefixes), bool)
        is_malformed = bar_indices < 0
        if self.is_multiline:
            # Blank lines were dropped, so a gap in the locations separates two events.
            is_first_line[1:] = np.diff(lines.locations) > 1
            is_shared = match_regex(lines.texts, _SHARED_LINE)
            is_malformed |= is_shared & ~is_first_line
            # An undecodable line also leaves a gap, within its event.
            for locations in undecodable_locations:
                is_malformed |= np.isin(lines.locations, np.concatenate([locations - 1, locations + 1]))
        starts = np.flatnonzero(is_first_line)
        event_indices = is_first_line.cumsum() - 1
        is_malformed[labels.line_indices] |= is_shared[labels.line_indices]
        is_valid = np.bincount(event_indices[labels.line_indices], minlength=len(starts)) == 1
        is_valid &= ~np.logical_or.reduceat(is_malformed, starts)
        label_mask = is_valid[event_indices[labels.line_indices]]

        columns = {
            "item_id": labels.actions.filter(label_mask),
            "propensity": labels.probabilities.filter(label_mask),
            "reward": pc.subtract(0.0, labels.costs.filter(label_mask)),
        }
        if self.is_multiline:
            first_action_indices = starts + is_shared[starts]
            action_counts = np.append(starts[1:], len(prefixes)) - first_action_indices
            chosen_indices = labels.line_indices[label_mask]
            positions = pa.array(chosen_indices - first_action_indices[is_valid]).cast(pa.string())
            tags = _get_action_tags(prefixes, event_indices, is_shared)
            columns["item_id"] = pc.coalesce(tags.take(chosen_indices), positions)
            columns["n_eligible"] = pa.array(action_counts[is_valid])
        if feature_names := [name for name in kinds if name not in columns]:
            context_lines = lines.texts.take(starts[is_valid])
            if self.is_multiline:
                context_lines = set_null(context_lines, ~is_shared[starts[is_valid]])
            columns |= {name: _extract_feature(context_lines, name) for name in feature_names}

        locations = lines.locations[starts]
        rejected_lines = lines.rejected_lines
        if not is_valid.all():
            rejected_lines.append(RejectedLines(locations[~is_valid], RejectionReason.INVALID_VW_EXAMPLE))
        converted = {name: wrap_valid_column(columns[name]) for name in kinds}
        return DecodedColumns(converted, locations[is_valid], rejected_lines, lines.line_counts)


@dataclass(frozen=True, eq=False)
class _Labels:
    """The labels that have a probability. Each field has shape (labels,)."""

    line_indices: Integers
    actions: pa.Array
    costs: pa.Array
    probabilities: pa.Array


def _parse_labels(prefixes: pa.Array) -> _Labels:
    """Parse the text before the first `|` of each line."""
    tokens = pc.ascii_split_whitespace(prefixes)
    label_mask = match_regex(tokens.flatten(), f"^{_LABEL}$")
    parts = pc.split_pattern(tokens.flatten().filter(label_mask), ":")
    return _Labels(
        line_indices=pc.list_parent_indices(tokens).to_numpy()[label_mask],
        actions=pc.list_element(parts, 0),
        costs=pc.list_element(parts, 1).cast(pa.float64()),
        probabilities=pc.list_element(parts, 2).cast(pa.float64()),
    )


def _get_action_tags(prefixes: pa.Array, event_indices: Integers, is_shared: Mask) -> pa.Array:
    """Return each line's tag, or null unless all actions of its event have distinct tags."""
    has_tag = pc.binary_length(prefixes).to_numpy() > 0
    has_tag[has_tag] = match_regex(prefixes.filter(has_tag), r"(^|\s)('\S+\s*|[^\s:]+)$")
    untagged_counts = np.bincount(event_indices, ~has_tag & ~is_shared)
    use_tag = (untagged_counts[event_indices] == 0) & ~is_shared
    if not use_tag.any():
        return pa.nulls(len(prefixes), pa.string())
    tags = pc.struct_field(pc.extract_regex(prefixes, r"(?:^|\s)'?(?P<tag>\S+)\s*$"), "tag")
    codes = tags.dictionary_encode().indices.fill_null(0).to_numpy()
    keys = np.sort((event_indices[use_tag] << SPAN_SHIFT) + codes[use_tag])
    events_with_duplicates = keys[1:][keys[1:] == keys[:-1]] >> SPAN_SHIFT
    return set_null(tags, ~use_tag | np.isin(event_indices, events_with_duplicates))


def _extract_feature(lines: pa.Array, column: str) -> pa.Array:
    """Return the value of `name=value` or `name:value`, or "1" for a bare `name`. `column` is `namespace.name`."""
    namespace, _, name = column.partition(".")
    namespace_pattern = rf"\Q{namespace}\E(?::\S*)?" if namespace != _DEFAULT_NAMESPACE else f"(?:{namespace})?"
    pattern = rf"\|{namespace_pattern}\s(?:[^|]*\s)?\Q{name}\E(?:[=:](?P<value>[^\s|]*))?[\s|]"
    values = pc.struct_field(pc.extract_regex(lines, pattern), "value")
    return pc.if_else(to_mask(pc.equal(values, "")), "1", values)


def open_vw_text(text: TextFile, head: bytes) -> OpenedFile | None:
    """Open `text` if `head`, its start as UTF-8, has Vowpal Wabbit contextual bandit examples. Otherwise return None.

    Raises:
        AuditError: The examples have a label type other than `cb`.
    """
    lines = head.decode().split("\n")[:_SAMPLE_LINE_COUNT]
    example_lines = [line for line in lines if "|" in line]
    if 2 * len(example_lines) < sum(bool(line.strip()) for line in lines):
        return None
    if match := next(filter(None, map(_UNSUPPORTED_LINE.match, example_lines[:1])), None):
        raise AuditError(
            f"{text.file.name}: Vowpal Wabbit text with {match['label_type']} labels is not supported; "
            "use cb or cb_adf text, or DSJSON"
        )
    shared_lines = [line for line in example_lines if re.match(_SHARED_LINE, line)]
    if not shared_lines and not any(map(_LABELED_LINE.match, example_lines)):
        return None
    is_multiline = bool(shared_lines) or _has_multiline_events(lines)
    feature_columns = _list_feature_columns(shared_lines if is_multiline else example_lines)
    columns = ["item_id", "propensity", "reward", *feature_columns]
    if is_multiline:
        columns.append("n_eligible")

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        blocks = _iter_event_blocks(text, split_size) if is_multiline else text.iter_line_blocks(split_size)
        return text.iter_block_splits(blocks, locator)

    decoder = VwTextDecoder(is_multiline, feature_columns)
    return OpenedFile(text.file.name, text.size, tuple(columns), decoder, iter_splits)


def _has_multiline_events(lines: list[str]) -> bool:
    """Return whether most blocks between blank lines have several lines and at most one label."""
    blocks = [block.strip().split("\n") for block in re.split(r"\n\s*\n", "\n".join(lines)) if block.strip()]
    event_count = sum(
        len(block) > 1 and sum(bool(_LABELED_LINE.match(line)) for line in block) <= 1 for block in blocks
    )
    return 2 * event_count >= len(blocks)


def _list_feature_columns(lines: list[str]) -> tuple[str, ...]:
    columns = set()
    for line in lines:
        for section in line.split("|")[1:]:
            namespace, *features = re.split(r"\s+", section)
            namespace = namespace.partition(":")[0] or _DEFAULT_NAMESPACE
            names = (re.split("[=:]", feature)[0] for feature in features)
            columns |= {
                f"{namespace}.{name}" for name in names if re.fullmatch(r"[\w-]+/[\w.-]+", f"{namespace}/{name}")
            }
    return tuple(sorted(columns)[:_MAX_FEATURE_COLUMNS])


def _iter_event_blocks(text: TextFile, block_size: int) -> Iterator[bytes]:
    """Yield blocks that end at a blank line, so that no event spans two splits."""
    pending = b""
    for block in text.iter_line_blocks(block_size):
        pending += block
        if match := _BLANK_LINE.match(pending):
            yield match[0]
            pending = pending[match.end() :]
        if len(pending) > MAX_LINE_SIZE:
            raise AuditError(f"{text.file.name}: {LINE_TOO_LONG}")
    if pending:
        yield pending
