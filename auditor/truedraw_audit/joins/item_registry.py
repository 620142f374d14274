"""Short numbers for the item hashes of candidates, which would otherwise be 40% of the scratch data."""

import threading

import numpy as np

from truedraw_audit.core.arrays import Hashes, Ints, find_run_starts, get_index_dtype
from truedraw_audit.core.hashing import MISSING
from truedraw_audit.core.string_dictionary import StringDictionary


class ItemRegistry:
    """Numbers items in the order in which the threads of one process register them.

    That order varies between runs, so the numbers must be replaced by dictionary codes before any statistic uses them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Ascending, and the number of each.
        self._hashes = np.array([MISSING])
        self._numbers = np.zeros(1, np.int32)

    def register_items(self, hashes: Hashes) -> Ints:
        """Return the number of each of `hashes`, in a type that is as narrow as the registry allows."""
        # A binary search for ascending keys stays in the CPU cache.
        order = np.argsort(hashes)
        sorted_hashes = hashes[order]
        with self._lock:
            indices = np.searchsorted(self._hashes, sorted_hashes)
            new_mask = (self._hashes.take(indices, mode="clip") != sorted_hashes) & find_run_starts(sorted_hashes)
            if new_mask.any():
                new_numbers = len(self._numbers) + np.arange(new_mask.sum())
                self._hashes = np.insert(self._hashes, indices[new_mask], sorted_hashes[new_mask])
                self._numbers = np.insert(self._numbers, indices[new_mask], new_numbers)
                indices = np.searchsorted(self._hashes, sorted_hashes)
            registered_numbers = self._numbers
        numbers = np.empty(len(hashes), get_index_dtype(len(registered_numbers)))
        numbers[order] = registered_numbers[indices]
        return numbers

    def build_code_table(self, dictionary: StringDictionary) -> Ints:
        """Return the code in `dictionary` of each number. It is arbitrary for an item that `dictionary` lacks."""
        codes = np.empty(len(self._numbers), get_index_dtype(len(dictionary)))
        codes[self._numbers] = np.searchsorted(dictionary.hashes, self._hashes)
        return codes
