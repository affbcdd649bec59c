"""The X of a fit. A frame, or any X with `bins`, goes through an encoding learnt from it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._fitted.state import Fitted
from .._inputs.arrays import Floats
from .._inputs.features import CPU, Features
from .._inputs.frames import column_labels, same_labels
from .._inputs.table.encode import encode
from .._inputs.table.encoding import Encoding
from .._inputs.table.survey import Survey, agree, survey
from .._inputs.table.table import Table, read_numeric, read_table
from .settings import Settings

_MOST_SPELT_ENTRIES = 1 << 22


class TrainingX:
    """One rank's X before the ranks have agreed on it. With `tabular`, some rank has a frame."""

    def __init__(
        self, X: Any, settings: Settings, continued: Fitted | None, *, tabular: bool
    ) -> None:
        self._settings, self._earlier = settings, continued.encoding if continued else None
        expected = continued.expects(settings.name) if continued else None
        self.names = expected.names if expected else column_labels(X)
        if expected and not same_labels(self.names, X):
            expected.check_labels(X)
        self._rows: Table | Features
        whole: Features | None
        if self._earlier or (not continued and (tabular or settings.binned)):
            self._rows = read_table(X, self._earlier, fitting=True)
            whole = self._rows.whole
        else:
            whole = self._rows = read_numeric(X, fitting=True)
        self.shape: tuple[int, ...] = self._rows.shape
        self.float64 = self._rows.float64
        self.device, self.sparse = (whole.device, whole.sparse) if whole else (CPU, False)
        if expected:
            expected.check_shape(self.shape)
            self.shape = self.shape if self._earlier else (self.shape[0], *expected.row_shape)

    def survey(self, weights: Floats | None, *, shared: bool) -> Survey | None:
        if isinstance(self._rows, Features) or not self.shape[0]:
            return None
        return survey(
            self._rows, weights, self._earlier, self._settings.bins_for(*self._rows.shape), shared
        )

    def encode(
        self, surveys: Sequence[Survey | None], own: Survey | None, rows: int
    ) -> tuple[Features, Encoding | None]:
        """The rows to fit on, given the surveys of all ranks that have some of the `rows`."""
        table, settings = self._rows, self._settings
        if isinstance(table, Features):
            return table, None
        bins = settings.bins_for(rows, table.shape[1])
        found = [each for each in surveys if each]
        encoding = agree(found, self._earlier, bins, table, robust_ends=bool(settings.members))
        if settings.members:
            encoding = replace(encoding, narrow=True)
        if encoding.terms != encoding.columns and isinstance(settings.standardize, (tuple, list)):
            raise ValueError(
                "standardize=(mean, std) describes columns of plain numbers, but levels, gaps or "
                "bins give this X further terms. Use standardize=True."
            )
        if own is None:  # no rows, so its columns' types may be any
            return Features(
                np.empty((0, encoding.terms)), (0, encoding.terms), encoding.float64_terms
            ), encoding
        return encode(table, encoding, surveyed=True, finite=own.finite), encoding


def without_blends(features: Features) -> Features:
    """Validation rows, with the shares that an unseen level stands for written out.

    Where thousands of rows would each get thousands of entries, only the largest shares are.
    """
    if not features.blends:
        return features
    rows, terms = features.shape
    matrix = features.compressed() if features.sparse else features.matrix
    given = (
        sparse.csr_array(matrix[:3], (rows, matrix[3]))
        if features.sparse
        else sparse.csr_array(matrix)
    )
    flags = given[:, terms:]
    most = max(_MOST_SPELT_ENTRIES, given.nnz) // flags.nnz
    shares = np.zeros((len(features.blends), terms), given.dtype)
    for row, blend in zip(shares, features.blends, strict=True):
        largest = np.argsort(-blend.shares, kind="stable")[:most]
        row[blend.columns][largest] = blend.shares[largest]
    spelt = given[:, :terms] + flags @ sparse.csr_array(shares)
    matrix = (
        (spelt.data, spelt.indices, spelt.indptr, terms) if features.sparse else spelt.toarray()
    )
    return features._replace(matrix=matrix, blends=())
