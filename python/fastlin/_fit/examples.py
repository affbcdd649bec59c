"""Checked rows with their targets, weights and offsets, and parts of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.features import CPU, Features
from .._inputs.targets import Targets, weigh_by_class


class Examples(NamedTuple):
    features: Features
    targets: Targets
    weights: Floats | None
    offsets: Floats | None = None  # a column for each output
    subset: Array | None = None  # the rows of all these that take part, if not all

    @property
    def rows(self) -> int:
        return self.features.shape[0] if self.subset is None else len(self.subset)

    def own(self, values: Array | None) -> Array | None:
        """The subset's part of an array that has a row for each row of the features."""
        return values if values is None or self.subset is None else values[self.subset]

    def part(self, rows: Array) -> Examples:
        """Those positions among these examples. Nothing is copied."""
        return self._replace(subset=rows if self.subset is None else self.subset[rows])

    def for_device(self, device: int) -> Examples:
        """With a dense host X cut down to the subset, so that no more than that is uploaded."""
        features, rows = self.features, self.subset
        in_memory = isinstance(features.matrix, np.ndarray) and not features.on_disk
        if rows is None or device == CPU or not in_memory:
            return self
        features = features._replace(
            matrix=features.matrix[rows], shape=(len(rows), *features.shape[1:])
        )
        return Examples(
            features, self.targets.take(rows), self.own(self.weights), self.own(self.offsets)
        )

    def weighted(self, class_factors: Floats | None) -> Examples:
        if class_factors is None:
            return self
        return self._replace(weights=weigh_by_class(self.targets, self.weights, class_factors))

    def weight(self) -> float:
        weights = self.own(self.weights)
        return self.rows if weights is None else float(weights.sum())

    def typical_weight(self) -> float:
        """Σw² / Σw: the mean weight, where each row counts by its own."""
        weights = self.own(self.weights)
        if weights is None or not weights.any():
            return 1.0
        return float(np.einsum("i,i", weights, weights / weights.sum()))

    def hold_out(
        self, share: float, seed: list[int], *, stratify: bool
    ) -> tuple[Examples, Examples]:
        """Split off that share of the rows, and of each class. Every class keeps some weight."""
        strata = self._classes() if stratify else np.zeros(self.rows, np.intp)
        if (weights := self.own(self.weights)) is not None:
            strata = np.where(weights > 0, strata, strata.max(initial=0) + 1)
        order = np.random.default_rng(seed).permutation(self.rows)
        order = order[np.argsort(strata[order], kind="stable")]
        sizes = np.bincount(strata)
        size, first = sizes.repeat(sizes), (sizes.cumsum() - sizes).repeat(sizes)
        place = np.arange(self.rows) - first  # within the row's stratum
        spare = place + 1 < size
        if weights is not None:
            spare &= weights[order] > 0
        counted = self.rows if weights is None else np.count_nonzero(weights)
        earliest = np.argsort(((place + 0.5) / size)[spare], kind="stable")
        held = np.zeros(self.rows, dtype=bool)
        held[order[spare][earliest[: math.ceil(share * counted)]]] = True
        return self.part(np.flatnonzero(~held)), self.part(np.flatnonzero(held))

    def _classes(self) -> Array:
        """Each row's class; of several labels the rarest, and of probabilities the likeliest."""
        labels, values = map(self.own, self.targets)
        if labels is not None:
            return labels
        assert values is not None
        rarity = 1 + 1 / (1 + values.sum(axis=0, dtype=np.float64))
        return np.asarray((values * rarity).argmax(axis=1))
