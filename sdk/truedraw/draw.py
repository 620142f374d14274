"""The draw: from a request id to a seed, from the seed to uniforms, and from each uniform to a candidate index.

Stored logs are replayed through this module, so the mapping from seed to items is frozen: a change needs a new
`VERSION`.
"""

from bisect import bisect_left, bisect_right
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from truedraw.policies.reductions import MAX_LIST_LENGTH

VERSION = 1

_UINT64_MASK = 2**64 - 1
_SPLITMIX_GAMMA = 0x9E3779B97F4A7C15
# Above this length it is faster to search block sums first, because a cumulative sum can't use vector instructions.
_MAX_UNBLOCKED_LENGTH = 512
_BLOCK_SIZE = 64
_accumulate = np.add.accumulate
_reduceat = np.add.reduceat


class Seeder:
    """Derives seeds: 8 bytes of BLAKE2b over the salt, surface and request id, each prefixed with its length."""

    def __init__(self, salt: bytes, surface: str) -> None:
        self._salt = salt
        self._surface = surface
        self._prefix_hash = blake2b(digest_size=8)
        for part in (salt, surface.encode()):
            self._prefix_hash.update(len(part).to_bytes(8) + part)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes, str]]:
        return type(self), (self._salt, self._surface)

    def compute_seed(self, request_id: str) -> bytes:
        """Return the seed in big-endian byte order."""
        request_hash = self._prefix_hash.copy()
        part = request_id.encode()
        request_hash.update(len(part).to_bytes(8) + part)
        return request_hash.digest()


@overload
def compute_uniform(seed: int, slot: int) -> float: ...
@overload
def compute_uniform(seed: NDArray[np.uint64], slot: int) -> NDArray[np.float64]: ...
def compute_uniform(seed: Any, slot: int) -> Any:
    """Return the top 53 bits of output `slot` (from 0) of SplitMix64 started at `seed`, as a number in [0, 1)."""
    z = (seed + ((int(slot) + 1) * _SPLITMIX_GAMMA & _UINT64_MASK if slot else _SPLITMIX_GAMMA)) & _UINT64_MASK
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 & _UINT64_MASK
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB & _UINT64_MASK
    return ((z ^ (z >> 31)) >> 11) * 2.0**-53


def sample_index(seed: int, slot: int, masses: NDArray[np.float64]) -> tuple[int, float]:
    """Sample by inverse CDF from the unnormalised probabilities `masses`, of shape (K,).

    Returns:
        The first index whose cumulative fraction of the total mass exceeds the uniform of `slot`, and the total mass.
    """
    length = len(masses)
    block_masses = masses if length <= _MAX_UNBLOCKED_LENGTH else _reduceat(masses, _get_block_starts(length))
    # Both branches add in index order, so their sums are bit-identical.
    cumulative = [*accumulate(block_masses.tolist())] if length <= MAX_LIST_LENGTH else _accumulate(block_masses).data
    total_mass = cumulative[-1]
    threshold = compute_uniform(seed, slot) * total_mass
    index = bisect_right(cumulative, threshold)
    if length > _MAX_UNBLOCKED_LENGTH and index < len(cumulative):
        block_start = index * _BLOCK_SIZE
        block_cumulative = _accumulate(masses[block_start : block_start + _BLOCK_SIZE]).data
        offset = bisect_right(block_cumulative, threshold - cumulative[index - 1] if index else threshold)
        if offset == len(block_cumulative):
            # The block sum was rounded differently, which put `threshold` just past the block's last nonzero mass.
            offset = bisect_left(block_cumulative, block_cumulative[-1])
        index = block_start + offset
    return index, total_mass


def sample_indices(
    seeds: NDArray[np.uint64], slot: int, masses: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return `sample_index` for each row of `masses`, of shape (n, K). A row with no mass gets index 0."""
    cumulative = masses.cumsum(axis=-1)
    total_masses = cumulative[:, -1]
    thresholds = compute_uniform(seeds, slot) * total_masses
    return (cumulative > thresholds[:, None]).argmax(axis=-1), total_masses


@lru_cache(maxsize=256)
def _get_block_starts(length: int) -> NDArray[np.intp]:
    return np.arange(0, length, _BLOCK_SIZE)


def verify_draws(
    seeds: NDArray[np.uint64],
    slot: int,
    probabilities: NDArray[np.float64],
    logged_indices: NDArray[np.integer[Any]],
    tolerance: float,
) -> NDArray[np.bool_]:
    """Check for each row that the seed's uniform falls in the logged candidate's interval of the CDF.

    Args:
        seeds: Shape (n,).
        slot: The position of the draw, from 0.
        probabilities: Shape (n, K).
        logged_indices: Shape (n,). An index outside [0, K) never matches.
        tolerance: Widens the interval on both sides, for scores that were rounded after the draw.

    Returns:
        A mask of shape (n,).
    """
    row_count, candidate_count = probabilities.shape
    if candidate_count == 0:
        return np.zeros(row_count, dtype=np.bool_)
    row_indices = np.arange(row_count)
    column_indices = np.clip(logged_indices, 0, candidate_count - 1)
    upper = np.einsum("ik,ki->i", probabilities, np.arange(candidate_count)[:, None] <= column_indices)
    lower = upper - probabilities[row_indices, column_indices]
    uniforms = compute_uniform(seeds, slot)
    match_mask: NDArray[np.bool_] = (lower - tolerance <= uniforms) & (uniforms < upper + tolerance)
    match_mask &= column_indices == logged_indices
    return match_mask
