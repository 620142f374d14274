"""Replaces the records of erased users by rows that hold only what `lost-records` needs to count them."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from truedraw_audit.core.arrays import Hashes, Mask, combine_chunks
from truedraw_audit.core.errors import AuditError, OptionError
from truedraw_audit.core.hashing import MISSING, hash_pair, hash_text
from truedraw_audit.readers.converters.arrays import get_valid_mask, set_null, to_mask
from truedraw_audit.readers.layouts.records import ERASED_TYPE

# The columns that decide whether a row is erased.
IDENTITY_COLUMNS = ["type", "user_id", "request_id", "surface", "raw", "rejection"]
_RETAINED_COLUMNS = ("source_line", "surface", "producer", "seq")
_COUNTED_TYPES = ("decision", "reward", "served")
# Stands for the surface in the key that a record with no surface looks up.
_ANY_SURFACE = 1
_JSON_VALUE = r'"(?:[^"\\]|\\.)*"|-?\d+'
_USER_ID_FIELD = re.compile(rf'"user_id"\s*:\s*({_JSON_VALUE})')
_REQUEST_ID_FIELD = re.compile(rf'"request_id"\s*:\s*({_JSON_VALUE})')
# The ways in which an id may be delimited in a line that is not a record.
_TOKEN_PATTERNS = [re.compile(pattern) for pattern in (r"\w+", r"\w+(?:[.@+-]+\w+)*", r'[^"\\]+', r"\S+")]


def load_user_ids(erase_users: object) -> frozenset[str]:
    """Return the ids in a file with one on each line, or in a collection. No error quotes an id."""
    if isinstance(erase_users, str | os.PathLike):
        try:
            lines = Path(erase_users).expanduser().read_text(encoding="utf-8-sig").split("\n")
        except OSError as error:
            # The value is not quoted, because a caller may have passed an id in place of a file.
            raise AuditError(f"--erase-users: can't read the file: {error.strerror}; pass a local file") from None
        except UnicodeError:
            raise AuditError(f"--erase-users: {erase_users} is not UTF-8; save it as UTF-8") from None
        # Ids are opaque, so spaces or a CSV export's quotes around one may be a part of it.
        return frozenset({*lines, *map(str.strip, lines), *(line.strip().strip('"') for line in lines)} - {""})
    if isinstance(erase_users, Iterable) and not isinstance(erase_users, bytes):
        user_ids = list(erase_users)
        if all(isinstance(user_id, str | int | np.integer) for user_id in user_ids):
            return frozenset(map(str, user_ids))
    raise OptionError("erase_users", "must be a path, or a collection of strings or integers")


@dataclass(frozen=True)
class Erasure:
    user_ids: frozenset[str]
    # Sorted hashes of the erased requests. Rewards and served records have no user id, so these identify them.
    request_keys: Hashes

    def __bool__(self) -> bool:
        return bool(self.user_ids) or bool(len(self.request_keys))

    def with_request_keys(self, key_arrays: Iterable[Hashes]) -> Erasure:
        return replace(self, request_keys=np.unique(np.concatenate([self.request_keys, *key_arrays])))

    def find_request_keys(self, rows: pa.Table) -> Hashes:
        """Return the keys of the requests in `rows` that belong to `user_ids`."""
        user_rows = rows.filter(self._get_user_mask(rows) & get_valid_mask(combine_chunks(rows["request_id"])))
        request_hashes = _hash_column(user_rows, "request_id")
        keys = [hash_pair(request_hashes, _hash_column(user_rows, "surface")), hash_pair(request_hashes, _ANY_SURFACE)]
        for _, line in _iter_rejected_lines(rows):
            if not self.user_ids.isdisjoint(_find_field_values(_USER_ID_FIELD, line)):
                request_hashes = _hash_request_ids(line)
                keys += [hash_pair(request_hashes, int(MISSING)), hash_pair(request_hashes, _ANY_SURFACE)]
        return np.concatenate(keys)

    def get_erased_mask(self, rows: pa.Table) -> Mask:
        """Return the mask of the rows that belong to `user_ids` or to `request_keys`."""
        request_hashes = _hash_column(rows, "request_id")
        surface_hashes = _hash_column(rows, "surface")
        own_keys = hash_pair(request_hashes, np.where(surface_hashes == MISSING, _ANY_SURFACE, surface_hashes))
        request_mask = self._contains_keys(own_keys) | self._contains_keys(hash_pair(request_hashes, int(MISSING)))
        # Another user's decision stays, even if it reuses a request id.
        has_own_user = to_mask(combine_chunks(pc.and_(pc.equal(rows["type"], "decision"), rows["user_id"].is_valid())))
        erased_mask: Mask = self._get_user_mask(rows) | (request_mask & ~has_own_user)
        for row_index, line in _iter_rejected_lines(rows):
            tokens = [token for pattern in _TOKEN_PATTERNS for token in pattern.findall(line)]
            erased_mask[row_index] = (
                not self.user_ids.isdisjoint([*tokens, *_find_field_values(_USER_ID_FIELD, line)])
                or self._contains_keys(hash_pair(_hash_request_ids(line), _ANY_SURFACE)).any()
            )
        return erased_mask

    def _get_user_mask(self, rows: pa.Table) -> Mask:
        return to_mask(pc.is_in(combine_chunks(rows["user_id"]), pa.array(list(self.user_ids), pa.string())))

    def _contains_keys(self, keys: Hashes) -> Mask:
        return np.searchsorted(self.request_keys, keys, "left") < np.searchsorted(self.request_keys, keys, "right")


def erase_rows(rows: pa.Table, erased_mask: Mask) -> tuple[pa.Table, Counter[str]]:
    """Return `rows` with the content of those in `erased_mask` removed, and their number by record type."""
    if not erased_mask.any():
        return rows, Counter()
    columns = {name: combine_chunks(rows[name]) for name in rows.column_names}
    is_counted = to_mask(pc.is_in(columns["type"], pa.array(_COUNTED_TYPES))) & ~get_valid_mask(columns["rejection"])
    record_types = set_null(columns["type"], ~is_counted)
    replacements = {
        "v": 1,
        "type": ERASED_TYPE,
        "name": record_types,
        # `lost-records` needs approximate times, to ignore the gaps outside `--since` and `--until`.
        "timestamp": pc.floor_temporal(columns["timestamp"], unit="minute"),
    }
    for name, values in columns.items():
        if name in replacements:
            columns[name] = pc.if_else(erased_mask, replacements[name], values)
        elif name not in _RETAINED_COLUMNS:
            columns[name] = set_null(values, erased_mask)
    return pa.table(columns), Counter(record_types.filter(erased_mask).fill_null("other").to_pylist())


def _hash_column(rows: pa.Table, name: str) -> Hashes:
    """Hash ids. An empty id is missing, as it is to the readers."""
    ids = combine_chunks(rows[name])
    return hash_text(set_null(ids, to_mask(pc.equal(ids, ""))))


def _hash_request_ids(line: str) -> Hashes:
    return hash_text(pa.array(_find_field_values(_REQUEST_ID_FIELD, line), pa.string()))


def _iter_rejected_lines(rows: pa.Table) -> Iterator[tuple[int, str]]:
    """Yield the index and the text of each line that could not be parsed."""
    row_indices = np.flatnonzero(get_valid_mask(combine_chunks(rows["rejection"])))
    for row_index, line in zip(row_indices.tolist(), rows["raw"].take(row_indices).to_pylist(), strict=True):
        yield row_index, line.decode(errors="replace")


def _find_field_values(pattern: re.Pattern[str], line: str) -> list[str]:
    values = []
    for literal in pattern.findall(line):
        with suppress(ValueError):
            # `encode` raises for a lone surrogate, which no valid id contains.
            values.append(str(json.loads(literal)).encode().decode())
    return values
