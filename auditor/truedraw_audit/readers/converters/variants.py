"""Decode Parquet VARIANT columns, which pyarrow reads as a struct of `metadata`, `value` and `typed_value`.

DuckDB decodes the binary `value`. It does not accept a shredded variant from Arrow, so the parts that a writer moved
to `typed_value` are reassembled here.
"""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.errors import AuditError
from truedraw_audit.readers.converters.arrays import (
    build_lists,
    decode_dictionary,
    get_lengths,
    get_parent_indices,
    get_valid_mask,
    is_list,
)
from truedraw_audit.readers.converters.duckdb_functions import evaluate_expression, quote_literal


def is_variant(data_type: pa.DataType) -> bool:
    if not pa.types.is_struct(data_type):
        return False
    names = {field.name for field in data_type}
    if not {"metadata"} < names <= {"metadata", "value", "typed_value"}:
        return False
    metadata_type = data_type.field("metadata").type
    if pa.types.is_dictionary(metadata_type):
        metadata_type = metadata_type.value_type
    return bool(metadata_type in (pa.binary(), pa.large_binary(), pa.binary_view()))


def decode_variants(column: pa.Array) -> pa.Array:
    """Convert to strings: a string value unquoted, a variant null as null, and any other value as JSON.

    Raises:
        AuditError: A value is not a valid variant.
    """
    import duckdb

    metadata = pc.struct_field(column, "metadata").cast(pa.binary())
    try:
        return evaluate_expression("x ->> '$'", _convert_to_json(column, metadata))
    except duckdb.Error:
        raise AuditError("a VARIANT value is corrupt; export the file again, or cast the column to JSON") from None


def _convert_to_json(group: pa.Array, metadata: pa.Array) -> pa.Array:
    """Return JSON text for a struct of `value` and `typed_value`, or null where both are null."""
    members = dict(zip((field.name for field in group.type), group.flatten(), strict=True))
    binary_json = typed_json = pa.nulls(len(group), pa.string())
    if "value" in members and members["value"].null_count < len(group):
        blobs = pc.binary_join_element_wise(metadata, members["value"].cast(pa.binary()), b"")
        binary_json = evaluate_expression(
            "CASE WHEN x IS NOT NULL THEN variant_bytes_to_variant(x)::JSON::VARCHAR END", blobs
        )
    if "typed_value" in members:
        typed_json = _convert_typed_value(members["typed_value"], metadata)
    # Both are present only for a partly shredded object, whose two parts have disjoint keys.
    expression = """CASE WHEN x.f0 IS NULL OR x.f0 = '{}' THEN coalesce(x.f1, x.f0)
        WHEN x.f1 IS NULL OR x.f1 = '{}' THEN x.f0 ELSE x.f0[:-2] || ',' || x.f1[2:] END"""
    return evaluate_expression(expression, _build_struct([typed_json, binary_json]))


def _convert_typed_value(typed: pa.Array, metadata: pa.Array) -> pa.Array:
    null_mask = ~get_valid_mask(typed)
    if pa.types.is_struct(typed.type):
        values = [_convert_to_json(member, metadata) for member in typed.flatten()]
        keys = [quote_literal(orjson.dumps(field.name).decode() + ":") for field in typed.type]
        # concat_ws skips the null entries, which are the absent keys.
        entries = ", ".join(f"{key} || x.f{index}" for index, key in enumerate(keys))
        texts = evaluate_expression(f"'{{' || concat_ws(',', {entries}) || '}}'", _build_struct(values))
        return texts.take(pa.array(np.arange(len(texts)), mask=null_mask))
    if is_list(typed):
        lengths = get_lengths(typed)
        elements = _convert_to_json(typed.flatten(), metadata.take(get_parent_indices(lengths))).fill_null("null")
        return pc.binary_join_element_wise("[", pc.binary_join(build_lists(lengths, elements, null_mask), ","), "]", "")
    return evaluate_expression("to_json(x)::VARCHAR", decode_dictionary(typed))


def _build_struct(members: list[pa.Array]) -> pa.Array:
    return pa.StructArray.from_arrays(members, [f"f{index}" for index in range(len(members))])
