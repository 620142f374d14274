"""Parse fields of JSON objects with DuckDB.

`from_json` is the fastest available parser that tolerates a malformed line, but it coerces a value of the wrong type
to null, a number or a string. The JSON types are therefore rechecked in each row whose result could be a coercion.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Mask
from truedraw_audit.readers.converters.arrays import (
    ConvertedColumn,
    build_lists,
    get_lengths,
    get_parent_indices,
    get_valid_mask,
    match_regex,
    normalize_layout,
    reduce_any_by_list,
    to_floats,
    to_mask,
    wrap_valid_column,
)
from truedraw_audit.readers.converters.duckdb_functions import (
    evaluate_expression,
    quote_literal,
    run_query,
    try_expressions,
)
from truedraw_audit.readers.converters.ids import strip_zero_fraction

# The requested type of a column. "ids" and "numbers" are parsed to lists, and the other kinds to strings.
type Kind = Literal["text", "id", "number", "time", "ids", "numbers"]

_LIST_STRUCTURES: dict[Kind, object] = {"ids": ["VARCHAR"], "numbers": ["DOUBLE"]}


@dataclass(frozen=True, eq=False)
class ParsedObjects:
    fields: dict[str, ConvertedColumn]
    # The rows that are not a JSON object.
    invalid_mask: Mask


def parse_objects(texts: pa.Array, kinds: Mapping[str, Kind]) -> ParsedObjects:
    """Parse each key of `kinds` from the JSON objects in `texts`. An absent key is null."""
    # DuckDB's struct field names are case-insensitive, so keys that differ only in case need separate calls.
    structures: list[dict[str, object]] = [{}]
    for key, kind in (kinds or {"_": "text"}).items():
        if key.lower() in map(str.lower, structures[-1]):
            structures.append({})
        structures[-1][key] = _LIST_STRUCTURES.get(kind, "VARCHAR")
    calls = [f"from_json(x, {quote_literal(orjson.dumps(structure).decode())})" for structure in structures]
    structs = try_expressions(calls, texts)

    invalid_mask = ~get_valid_mask(structs[0])
    recheck_mask = ~to_mask(pc.starts_with(texts, "{"))
    if recheck_mask.any():
        invalid_mask[recheck_mask] |= ~match_regex(texts.filter(recheck_mask), r"^\s*\{")

    members = (normalize_layout(values) for struct in structs for values in struct.flatten())
    fields = {}
    for (key, kind), values in zip(kinds.items(), members, strict=False):
        validate = _VALIDATORS.get(kind)
        fields[key] = validate(texts, key, values) if validate else wrap_valid_column(values)
        if kind in _LIST_STRUCTURES and fields[key].invalid_mask.any():
            fields[key] = _parse_wrapped_lists(texts, key, kind, fields[key])
    return ParsedObjects(fields, invalid_mask)


def list_keys(texts: pa.Array) -> list[str]:
    """Return the sorted union of the top-level keys of the objects in `texts`."""
    keys = run_query("SELECT DISTINCT unnest(k) FROM (SELECT DISTINCT try(json_keys(x)) AS k FROM input)", texts)[0]
    return sorted(key for key in keys.to_pylist() if key)


def parse_lists(texts: pa.Array, kind: Kind) -> ConvertedColumn:
    """Parse strings that each hold a JSON array."""
    wrapped = evaluate_expression("""'{"list":' || coalesce(x, 'null') || '}'""", texts)
    objects = parse_objects(wrapped, {"list": kind})
    values, invalid_mask = objects.fields["list"]
    return ConvertedColumn(values, invalid_mask | objects.invalid_mask)


def _parse_wrapped_lists(texts: pa.Array, key: str, kind: Kind, parsed: ConvertedColumn) -> ConvertedColumn:
    """Parse the invalid rows of `parsed` whose list is quoted as a string, or is `{"list": [{"element": ...}]}`."""
    pointer = _build_pointer_sql(key)
    elements_sql = f"""from_json(x -> {pointer}, '{{"list": [{{"element": "JSON"}}]}}').list"""
    expression = f"""try(CASE json_type(x, {pointer})
        WHEN 'VARCHAR' THEN CASE WHEN starts_with(x ->> {pointer}, '[') THEN x ->> {pointer} END
        WHEN 'OBJECT' THEN to_json(list_transform({elements_sql}, lambda entry: entry.element))::VARCHAR END)"""
    unwrapped = evaluate_expression(expression, texts.filter(parsed.invalid_mask))
    if unwrapped.null_count == len(unwrapped):
        return parsed
    row_indices = np.flatnonzero(parsed.invalid_mask)[get_valid_mask(unwrapped)]
    lists, still_invalid_mask = parse_lists(unwrapped.drop_null(), kind)
    source_indices = np.arange(len(texts))
    source_indices[row_indices] = len(texts) + np.arange(len(lists))
    invalid_mask = parsed.invalid_mask.copy()
    invalid_mask[row_indices] = still_invalid_mask
    return ConvertedColumn(pa.concat_arrays([parsed.values, lists]).take(source_indices), invalid_mask)


def _evaluate_condition(condition: str, texts: pa.Array, recheck_mask: Mask) -> Mask:
    """Return the mask of the rows in `recheck_mask` for which the SQL `condition` is true."""
    match_mask = recheck_mask.copy()
    if recheck_mask.any():
        match_mask[recheck_mask] = to_mask(evaluate_expression(f"try({condition})", texts.filter(recheck_mask)))
    return match_mask


def _build_pointer_sql(key: str) -> str:
    return quote_literal("/" + key.replace("~", "~0").replace("/", "~1"))


def _build_type_sql(key: str) -> str:
    return f"json_type(x, {_build_pointer_sql(key)})"


def _build_element_types_sql(key: str) -> str:
    path = f'$."{key}"[*]'
    return f"json_type(x, {quote_literal(path)})"


def _find_possibly_nested(ids: pa.Array) -> Mask:
    return to_mask(pc.starts_with(ids, "{")) | to_mask(pc.starts_with(ids, "["))


def _find_non_lists(texts: pa.Array, key: str, lists: pa.Array) -> Mask:
    """Return the mask of the rows where `lists` is null although `key` has a non-null JSON value."""
    recheck_mask = ~get_valid_mask(lists)
    if recheck_mask.any():
        # The pattern omits the key's opening quote, because the search stops at each occurrence of its first byte.
        recheck_texts = texts if recheck_mask.all() else texts.filter(recheck_mask)
        recheck_mask[recheck_mask] = match_regex(recheck_texts, f'\\Q{key}"\\E\\s*:\\s*[^n\\s]')
    return _evaluate_condition(f"{_build_type_sql(key)} != 'NULL'", texts, recheck_mask)


def _validate_id(texts: pa.Array, key: str, ids: pa.Array) -> ConvertedColumn:
    type_sql = _build_type_sql(key)
    float_mask = _evaluate_condition(f"{type_sql} = 'DOUBLE'", texts, to_mask(pc.ends_with(ids, ".0")))
    nested_mask = _evaluate_condition(f"{type_sql} != 'VARCHAR'", texts, _find_possibly_nested(ids))
    if float_mask.any():
        ids = pc.if_else(float_mask, strip_zero_fraction(ids), ids)
    return ConvertedColumn(ids, nested_mask)


def _validate_id_list(texts: pa.Array, key: str, lists: pa.Array) -> ConvertedColumn:
    lengths = get_lengths(lists)
    ids = lists.flatten()
    # Writers do not mix objects with ids, so only the first id decides whether a list is rechecked for nesting.
    first_ids = ids.take(pa.array(lengths.cumsum() - lengths, mask=lengths == 0))
    types_sql = _build_element_types_sql(key)
    nested_mask = _evaluate_condition(f"{types_sql}[1] != 'VARCHAR'", texts, _find_possibly_nested(first_ids))
    recheck_mask = reduce_any_by_list(lengths, to_mask(pc.ends_with(ids, ".0")))
    if recheck_mask.any():
        types = evaluate_expression(types_sql, texts.filter(recheck_mask)).flatten()
        float_mask = np.repeat(recheck_mask, lengths)
        float_mask[float_mask] = to_mask(pc.equal(types, "DOUBLE"))
        ids = pc.if_else(float_mask, strip_zero_fraction(ids), ids)
        lists = build_lists(lengths, ids, ~get_valid_mask(lists))
    return ConvertedColumn(lists, nested_mask | _find_non_lists(texts, key, lists))


def _validate_number_list(texts: pa.Array, key: str, lists: pa.Array) -> ConvertedColumn:
    lengths = get_lengths(lists)
    elements = lists.flatten()
    values = to_floats(elements)
    null_mask = ~get_valid_mask(elements)
    # A string or nested value is coerced to null, and a boolean to 0 or 1.
    recheck_mask = reduce_any_by_list(lengths, null_mask | (values == 0) | (values == 1))
    if recheck_mask.any():
        # Faster than a second parse: a list is valid if it has no quote, no bracket, no "r" (true) and no "s" (false).
        pattern = f'\\Q"{key}"\\E' + r'\s*:\s*\[[^\]]*["\[{rs]'
        recheck_mask[recheck_mask] = match_regex(texts.filter(recheck_mask), pattern)
    invalid_mask = _find_non_lists(texts, key, lists)
    if recheck_mask.any():
        type_lists = evaluate_expression(f"try({_build_element_types_sql(key)})", texts.filter(recheck_mask))
        type_lengths = get_lengths(type_lists)
        types = type_lists.flatten()
        boolean_mask = reduce_any_by_list(type_lengths, to_mask(pc.equal(types, "BOOLEAN")))
        json_null_mask = to_mask(pc.equal(types, "NULL"))
        json_null_counts = np.bincount(get_parent_indices(type_lengths), json_null_mask, minlength=len(type_lists))
        parsed_null_counts = np.bincount(get_parent_indices(lengths), null_mask, minlength=len(lists))
        invalid_mask[recheck_mask] |= boolean_mask | (json_null_counts != parsed_null_counts[recheck_mask])
    return ConvertedColumn(lists, invalid_mask)


_VALIDATORS: dict[Kind, Callable[[pa.Array, str, pa.Array], ConvertedColumn]] = {
    "id": _validate_id,
    "ids": _validate_id_list,
    "numbers": _validate_number_list,
}
