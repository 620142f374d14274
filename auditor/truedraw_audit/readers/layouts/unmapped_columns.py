"""Select and read the columns that have no role but could change an estimate, so that later passes can test them.

The first rows of a file only rule columns out, which keeps a wide log cheap to read. Whether a column does hold a
position, a unit of randomization or a sampling weight is decided on the whole log.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.column_hints import (
    MAX_LEVEL_COUNT,
    MAX_POSITION,
    MIN_CLUSTER_COUNT,
    UNIT_NAMES,
    is_hinted_name,
    match_name,
)
from truedraw_audit.core.hashing import hash_text
from truedraw_audit.core.schema import UNMAPPED_ID_PREFIX, UNMAPPED_NUMBER_PREFIX, UNMAPPED_TEXT_PREFIX
from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef
from truedraw_audit.readers.converters.arrays import decode_dictionary, get_valid_mask, match_regex, to_floats, to_mask
from truedraw_audit.readers.converters.ids import MAX_EXACT_INTEGER, convert_to_text
from truedraw_audit.readers.converters.numbers import DecimalMark, convert_numbers

MAX_TESTED_COLUMNS = 32
_MAX_ID_LENGTH = 128
# Dates, times, JSON and lists are not ids.
_NON_ID_PATTERN = r"^(\d{4}-\d\d-\d\d[T ]\d\d:|[\[{])"
_ROW_INDEX_PATTERN = re.compile(r"(?i)unnamed: \d+|__index_level_\d+__|index")


def build_references(keys: Iterable[str]) -> dict[str, ColumnRef]:
    """Return the column of each key, which is one of `UNMAPPED_PREFIXES` and its name."""
    return {key: ColumnRef(key.partition(":")[2], "text") for key in keys}


def get_scalar_samples(sample: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the non-null values of the unmapped string, number and boolean columns of `sample`, by column name."""
    columns = {}
    for key, column in sample.items():
        name = key.removeprefix(UNMAPPED_TEXT_PREFIX)
        if name == key or _ROW_INDEX_PATTERN.fullmatch(name):
            continue
        values = decode_dictionary(column).drop_null()
        if not pa.types.is_nested(values.type) and not pa.types.is_temporal(values.type):
            columns[name] = values
    return columns


def parse_sampled_numbers(values: pa.Array, decimal: DecimalMark, *, allow_booleans: bool = False) -> pa.Array | None:
    """Return the finite numbers in `values`, or None if over 1% of `values` are not numbers."""
    max_invalid_count = len(values) // 100
    # Parsing text that is not a number is slow, and the first values usually decide.
    for tested_values in (values[: 2 * max_invalid_count], values):
        numbers, invalid_mask = convert_numbers(tested_values, decimal or ".", allow_booleans=allow_booleans)
        if invalid_mask.sum() > max_invalid_count:
            return None
    return numbers.filter(np.isfinite(to_floats(numbers)))


def select_log_columns(sample: Mapping[str, pa.Array], decimal: DecimalMark) -> tuple[str, ...]:
    """Return the keys of at most `MAX_TESTED_COLUMNS` unmapped columns of a flat log, hinted names first."""
    keys = []
    columns = get_scalar_samples(sample)
    for name in sorted(columns, key=lambda name: not is_hinted_name(name)):
        values = columns[name]
        numbers = parse_sampled_numbers(values, decimal)
        if numbers is not None and not (np.abs(to_floats(numbers)) >= MAX_EXACT_INTEGER).any():
            if _could_only_be_id(name, numbers) and not pa.types.is_floating(values.type):
                keys.append(UNMAPPED_ID_PREFIX + name)
            elif is_hinted_name(name) or _is_candidate_number(numbers):
                keys.append(UNMAPPED_NUMBER_PREFIX + name)
        elif _is_candidate_id(convert_to_text(values).values):
            keys.append(UNMAPPED_ID_PREFIX + name)
    return tuple(keys[:MAX_TESTED_COLUMNS])


def read_unmapped_columns(reader: ColumnReader) -> dict[str, pa.Array]:
    """Return the selected numbers as float64, strings as hashes, and ids unhashed. No row is rejected for them."""
    columns = {}
    for key in reader.list_keys(UNMAPPED_NUMBER_PREFIX):
        columns[key] = convert_numbers(reader.read_raw(key), reader.value_format.decimal or ".").values
    for key in reader.list_keys(UNMAPPED_TEXT_PREFIX):
        texts = convert_to_text(reader.read_raw(key)).values
        columns[key] = pa.array(hash_text(texts), mask=~get_valid_mask(texts))
    for key in reader.list_keys(UNMAPPED_ID_PREFIX):
        ids = reader.read_raw(key)
        # The scan casts only a sample of these types to strings.
        is_castable = pa.types.is_integer(ids.type) or pa.types.is_large_string(ids.type)
        columns[key] = ids if is_castable or pa.types.is_dictionary(ids.type) else convert_to_text(ids).values
    return columns


def _could_only_be_id(name: str, numbers: pa.Array) -> bool:
    """Return whether `numbers` are too many distinct integers for a position or an unnamed weight."""
    values = to_floats(numbers)
    if is_hinted_name(name) and not match_name(UNIT_NAMES, name):
        return False
    return len(np.unique(values)) > MAX_POSITION + 1 and bool((values == np.floor(values)).all())


def _is_candidate_number(numbers: pa.Array) -> bool:
    values = to_floats(numbers)
    if not len(values):
        return False
    could_be_weight = values.min() > 0 and len(np.unique(values)) <= MAX_LEVEL_COUNT
    if could_be_weight or (values != np.floor(values)).any():
        return bool(could_be_weight)
    # A column of zeros and ones is a flag or a one-hot feature, of which a log may have hundreds.
    could_be_position = values.min() >= 0 and 1 < values.max() <= MAX_POSITION
    return bool(could_be_position or (values.max() > 1 and _has_enough_values(numbers)))


def _is_candidate_id(texts: pa.Array) -> bool:
    if pc.mean(pc.binary_length(texts)).as_py() > _MAX_ID_LENGTH or match_regex(texts, _NON_ID_PATTERN).mean() > 0.5:
        return False
    return _has_enough_values(texts)


def _has_enough_values(values: pa.Array) -> bool:
    """Return whether the whole column could have `MIN_CLUSTER_COUNT` values. A sorted one starts with few."""
    distinct_count = len(values.unique())
    run_count = 1 + int(to_mask(pc.not_equal(values[1:], values[:-1])).sum())
    return distinct_count >= MIN_CLUSTER_COUNT or run_count <= 2 * distinct_count
