"""64-bit hashes of ids. Folds and samples depend on them, so they must not vary by machine or release."""

import numpy as np
import pyarrow as pa

from truedraw_audit.core.arrays import Array, Hashes, Ints, RaggedArray, fill_nulls, iter_groups

# The hash of a missing value.
MISSING = np.uint64(0)

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
# The intermediate arrays of this many strings stay in the CPU cache.
_BLOCK_ROWS = 2**14
_MAX_SHORT_BYTES = 40
# Element n keeps the n low bytes of a word.
_LOW_BYTE_MASKS = np.array([2 ** (8 * byte_count) - 1 for byte_count in range(9)], dtype=np.uint64)


def hash_pair(first: Array, second: Array | int = 0) -> Hashes:
    """Hash two integers elementwise, with the SplitMix64 finalizer."""
    increments = (np.atleast_1d(second).astype(np.uint64, copy=False) + np.uint64(1)) * _GOLDEN_RATIO
    hashes: Hashes = first.astype(np.uint64, copy=False) + increments
    shifted = hashes >> np.uint64(30)
    hashes ^= shifted
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    hashes ^= np.right_shift(hashes, np.uint64(27), out=shifted)
    hashes *= np.uint64(0x94D049BB133111EB)
    hashes ^= np.right_shift(hashes, np.uint64(31), out=shifted)
    return hashes


def hash_lists(lists: RaggedArray) -> Hashes:
    """Return an order-sensitive hash of each list of 64-bit elements."""
    prefix_sums = np.zeros(len(lists.values) + 1, dtype=np.uint64)
    np.cumsum(hash_pair(lists.values, lists.element_indices), out=prefix_sums[1:])
    hashes: Hashes = prefix_sums[lists.starts + lists.lengths] - prefix_sums[lists.starts]
    return hashes


def hash_text(texts: pa.Array) -> Hashes:
    """Return the hash of each string's UTF-8 bytes, or MISSING for a null."""
    if pa.types.is_dictionary(texts.type):
        hashes = np.append(hash_text(texts.dictionary), MISSING)
        return hashes[fill_nulls(texts.indices.cast(pa.int64()), -1)]
    if len(texts) > _BLOCK_ROWS:
        return np.concatenate([hash_text(texts[row : row + _BLOCK_ROWS]) for row in range(0, len(texts), _BLOCK_ROWS)])
    texts = texts.cast(pa.large_string())
    if not len(texts):
        return np.empty(0, dtype=np.uint64)
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    padded_data = np.append(data, np.zeros(8, np.uint8))
    # An overlapping view: element i is the 8-byte word that starts at byte i.
    words_by_offset = np.ndarray(len(padded_data) - 7, "<u8", padded_data.data, strides=(1,))
    starts = offsets[:-1] - offsets[0]
    byte_counts = np.diff(offsets)
    word_sums = np.empty(len(texts), np.uint64)
    # Strings are grouped by length, so that a long one doesn't widen the others' matrix.
    has_long_strings = byte_counts.max() > _MAX_SHORT_BYTES
    groups = np.frexp(byte_counts // _MAX_SHORT_BYTES)[1] if has_long_strings else np.zeros(1, np.int8)
    for _, row_indices in iter_groups(groups):
        word_sums[row_indices] = _sum_word_hashes(words_by_offset, starts[row_indices], byte_counts[row_indices])
    hashes = hash_pair(word_sums, byte_counts)
    return np.where(fill_nulls(texts.is_valid(), False), hashes, MISSING) if texts.null_count else hashes


def _sum_word_hashes(words_by_offset: Hashes, starts: Ints, byte_counts: Ints) -> Hashes:
    """Return `hash_lists` of the zero-padded 8-byte words of each string, shape (rows,)."""
    word_indices = np.arange((byte_counts.max() + 7) // 8)[:, None]
    # Shape (words, rows).
    remaining_bytes = byte_counts - 8 * word_indices
    words = words_by_offset[np.minimum(starts + 8 * word_indices, len(words_by_offset) - 1)]
    words &= _LOW_BYTE_MASKS.take(remaining_bytes, mode="clip")
    hashes = hash_pair(words, word_indices)
    hashes *= remaining_bytes > 0
    return np.asarray(hashes.sum(axis=0))


def get_hash_bound(fraction: float) -> np.uint64:
    """Return the value that about `fraction` of uniform hashes don't exceed."""
    return np.uint64(min(int(fraction * 2**64), 2**64 - 1))


def get_sample_mask(hashes: Hashes, fraction: float) -> Array:
    """Return a deterministic sample of about `fraction` of the rows. A larger fraction gives a superset."""
    return (hash_pair(hashes) >> np.uint64(11)) < fraction * 2.0**53
