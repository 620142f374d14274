"""Find the fields of native records among the columns of a warehouse export, which may be renamed or flattened."""

import re
from collections.abc import Mapping, Sequence

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.readers.column_reader import ColumnReader, ColumnRef
from truedraw_audit.readers.converters.arrays import ConvertedColumn, decode_mask, get_valid_mask, match_regex, set_null
from truedraw_audit.readers.converters.json import Kind
from truedraw_audit.readers.converters.objects import KeyValuePairs, convert_objects_to_json, restore_value_types
from truedraw_audit.readers.layouts.column_mapping import Role, match_roles, normalize_column_name

OBJECT_FIELDS = ("policy", "context", "features", "counts")
# `pandas.json_normalize` writes policy.kind, and warehouse loaders write policy_kind or policy__kind.
_FLATTENED_PATTERN = re.compile(
    r"(?i)(policy|context|features|counts)\.(.+)"
    r"|(policy)_+(kind|epsilon|temperature|transform|explore_top|explore_slots)"
    r"|(context|features|counts)__(.+)"
)
# A policy that starts with its kind, has no upper-case letter and quotes no number needs no normalization.
_CANONICAL_POLICY_PATTERN = r'^\{\s*"kind"\s*:\s*"[a-z]([^A-Z"]|"[^A-Z"\d.])*$'


def match_fields(kinds: Mapping[str, Kind], columns: Sequence[str]) -> dict[str, ColumnRef]:
    """Return the column of each field: its exact name if present, and otherwise a name that differs in case.

    The members of a flattened object are under keys such as "policy.kind".
    """
    absent_roles = {name: Role(kind, (name,)) for name, kind in kinds.items() if name not in columns}
    renamed = match_roles(absent_roles, columns)
    references = {name: ColumnRef(name, kind) for name, kind in kinds.items()} | renamed
    for column in columns:
        if match := _FLATTENED_PATTERN.fullmatch(column):
            field, member = filter(None, match.groups())
            if field.lower() in absent_roles.keys() - renamed.keys():
                references[f"{field.lower()}.{member}"] = ColumnRef(column, "text")
    return references


def has_renamed_fields(field_names: Sequence[str], columns: Sequence[str]) -> bool:
    """Return whether some column holds a field under another name than the SDK's."""
    normalized_names = set(map(normalize_column_name, field_names))
    return any(
        normalize_column_name(column) in normalized_names or _FLATTENED_PATTERN.fullmatch(column)
        for column in columns
        if column not in field_names
    )


def assemble_flattened_objects(reader: ColumnReader) -> ColumnReader:
    """Return `reader` with one JSON column for each object whose members are separate columns."""
    objects = {}
    for field in OBJECT_FIELDS:
        if keys := reader.list_keys(f"{field}."):
            members = {key.removeprefix(f"{field}."): reader.read_raw(key) for key in keys}
            maps = KeyValuePairs.from_columns(members, len(reader)).to_map(len(reader))
            maps = set_null(maps, maps.offsets.to_numpy()[1:] == maps.offsets.to_numpy()[:-1])
            # Context values are compared as text, so their types are not restored.
            objects[field] = maps if field == "context" else convert_objects_to_json(maps).values
    return reader.with_columns(objects) if objects else reader


def convert_policies(column: pa.Array) -> ConvertedColumn:
    """Convert to dictionary-encoded JSON text with lower-case keys and unquoted numbers.

    A non-empty object with no `kind` is invalid. Reading it as an unknown policy would disable `propensity-mismatch`.
    """
    encoded, invalid_mask = convert_objects_to_json(column)
    canonical_mask = match_regex(encoded.dictionary, _CANONICAL_POLICY_PATTERN)
    if canonical_mask.all():
        return ConvertedColumn(encoded, invalid_mask)
    pairs = zip(encoded.dictionary.to_pylist(), canonical_mask, strict=True)
    texts = pa.array([text if is_canonical else _normalize_policy(text) for text, is_canonical in pairs], pa.string())
    invalid_mask = invalid_mask | decode_mask(~get_valid_mask(texts), encoded)
    texts = pc.if_else(pc.equal(texts, "{}"), None, texts)
    return ConvertedColumn(texts.dictionary_encode().take(encoded.indices), invalid_mask)


def _normalize_policy(text: str) -> str | None:
    try:
        settings = {key.lower(): value for key, value in orjson.loads(text).items() if value is not None}
    except ValueError, AttributeError:
        return None
    kind = settings.pop("kind", None)
    if not isinstance(kind, str):
        return None if settings or kind is not None else "{}"
    typed_settings = orjson.loads(restore_value_types(orjson.dumps(settings).decode()))
    return orjson.dumps({"kind": kind.lower(), **typed_settings}).decode()
