"""The moments of importance weights, for one estimand or for several at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from truedraw_audit.aggregates.accumulators import ElementwiseMax
from truedraw_audit.aggregates.weight_sample import WeightSample
from truedraw_audit.aggregates.weighted_batch import Estimand
from truedraw_audit.core.arrays import Floats
from truedraw_audit.core.merging import Mergeable


@dataclass(frozen=True, eq=False)
class WeightSums(Mergeable):
    """Sums and maxima of products of the sample weight s and the importance weight w, each of shape (slots,)."""

    s: Floats
    sw: Floats
    sww: Floats
    ss: Floats
    ssw: Floats
    ssww: Floats
    max_w: ElementwiseMax
    max_sw: ElementwiseMax

    @classmethod
    def from_weights(cls, s: Floats, sample: WeightSample, slot_count: int) -> Self:
        """Sum `s` (rows,) and the weights of `sample`, and pad the results with zeros to `slot_count`.

        A leading axis of `sample`, which `s` may also have, is kept in the results.
        """
        w = sample.weights

        def pad(values: Floats) -> Floats:
            padded = np.zeros((*w.shape[:-2], slot_count))
            padded[..., : w.shape[-1]] = values
            return padded

        sw = w * s[..., None]
        expanded_sw = sample.expand(sw)
        included_w = w if s.all() else w * (s > 0)[..., None]
        return cls(
            s=pad(s.sum(axis=-1, keepdims=True)),
            sw=pad(expanded_sw.sum(axis=-2)),
            sww=pad(np.einsum("...ij,...ij->...j", expanded_sw, w)),
            ss=pad(np.einsum("...i,...i->...", s, s)[..., None]),
            ssw=pad(np.einsum("...i,...ij->...j", s, expanded_sw)),
            ssww=pad(np.einsum("...ij,...ij->...j", expanded_sw, sw)),
            max_w=ElementwiseMax(pad(included_w.max(axis=-2))),
            max_sw=ElementwiseMax(pad(sw.max(axis=-2))),
        )


@dataclass(frozen=True, eq=False)
class StackedWeightSums(Mapping[Estimand, WeightSums]):
    """The sums of several estimands, which merge in one step however many they are."""

    indices: Mapping[Estimand, int]
    # Its arrays have shape (estimands, slots).
    sums: WeightSums

    def __getitem__(self, key: Estimand) -> WeightSums:
        index = self.indices[key]
        fields = {
            name: ElementwiseMax(sums.values[index]) if isinstance(sums, ElementwiseMax) else sums[index]
            for name, sums in vars(self.sums).items()
        }
        return WeightSums(**fields)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Estimand]:
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.indices, self.sums + other.sums)
