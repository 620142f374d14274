"""Maps the hashes of ids and labels to their text, and to dense integer codes.

Chunks are read independently, so the scan stores hashes. After the dictionaries of all chunks are merged, a hash's
rank is its code, which can index arrays. Code 0 is always the missing value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Hashes, Ints, fill_nulls, find_run_starts
from truedraw_audit.core.hashing import MISSING, hash_text

_BLOCK_SIZE = 2**16


@dataclass(frozen=True, eq=False)
class StringDictionary:
    # Distinct and ascending, shape (codes,).
    hashes: Hashes
    texts: pa.Array

    @classmethod
    def _from_unsorted(cls, hashes: Hashes, texts: pa.Array) -> Self:
        order = np.argsort(hashes)
        order = order[find_run_starts(hashes[order])]
        return cls(hashes[order], texts.take(order))

    @classmethod
    def create_empty(cls) -> Self:
        """Return a dictionary with only the missing value."""
        return cls(np.array([MISSING]), pa.nulls(1, pa.large_string()))

    @classmethod
    def encode(cls, texts: pa.Array, map_hashes: Callable[[Hashes], Array] | None = None) -> tuple[Array, Self]:
        """Return the hash of each text, or what `map_hashes` maps it to, and the dictionary of those hashes."""
        encoded = texts if pa.types.is_dictionary(texts.type) else texts.dictionary_encode()
        distinct_texts = pa.concat_arrays([encoded.dictionary.cast(pa.large_string()), cls.create_empty().texts])
        hashes = hash_text(distinct_texts)
        indices = fill_nulls(encoded.indices.cast(pa.int32()), len(distinct_texts) - 1)
        # numpy would first widen the indices to 64 bits.
        row_values = pa.array(map_hashes(hashes) if map_hashes else hashes).take(indices).to_numpy()
        if encoded is not texts:
            return row_values, cls._from_unsorted(hashes, distinct_texts)
        # An input that is already dictionary-encoded may list values that no row has.
        used_mask = np.zeros(len(distinct_texts), dtype=bool)
        used_mask[-1] = True
        for start in range(0, len(indices), _BLOCK_SIZE):
            used_mask[indices[start : start + _BLOCK_SIZE]] = True
            if used_mask.all():
                break
        return row_values, cls._from_unsorted(hashes[used_mask], distinct_texts.filter(used_mask))

    def __add__(self, other: Self) -> Self:
        if np.array_equal(self.hashes, other.hashes):
            return self
        return self._from_unsorted(
            np.concatenate([self.hashes, other.hashes]), pa.concat_arrays([self.texts, other.texts])
        )

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def _prefix_index(self) -> tuple[np.uint64, Ints]:
        """A shift, and the first code for each value of `hash >> shift`.

        Hashes are uniformly distributed, so that code is the hash's own or a few below it. Where several hashes
        have the same prefix, the code is stored as its bitwise complement, which is negative.
        """
        bit_count = min(len(self).bit_length() + 6, max(len(self).bit_length() + 1, 16))
        shift = np.uint64(64 - bit_count)
        counts = np.bincount((self.hashes >> shift).astype(np.intp), minlength=1 << bit_count)
        first_codes = np.cumsum(counts) - counts
        return shift, np.where(counts == 1, first_codes, ~first_codes).astype(np.int32)

    def get_codes(self, hashes: Hashes) -> Ints:
        """Return the code of each hash. Every hash must be in this dictionary."""
        shift, first_codes = self._prefix_index
        codes = first_codes.take((hashes >> shift).view(np.int64))
        unresolved = np.flatnonzero(codes < 0)
        codes[unresolved] = ~codes[unresolved]
        while len(unresolved := unresolved[self.hashes[codes[unresolved]] != hashes[unresolved]]):
            codes[unresolved] += 1
        return codes

    def get_text(self, code: int) -> str | None:
        text: str | None = self.texts[int(code)].as_py()
        return text

    def get_text_by_hash(self, text_hash: int) -> str | None:
        return self.get_text(self.get_codes(np.array([text_hash], dtype=np.uint64))[0])
