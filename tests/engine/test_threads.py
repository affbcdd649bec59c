"""Every way of sharing work among threads gives the answer of one thread."""

import numpy as np
import pandas as pd
import pytest

import fastlin as fl
from native_problem import using_threads


@pytest.mark.parametrize("count", [2, 8, 16, 64])
def test_a_wide_frame_with_fewer_rows_than_threads(count):
    X = pd.DataFrame(np.random.default_rng(0).normal(10, 1, (60, 12600)))
    y = np.arange(60) % 2

    def scores(threads):
        with using_threads(threads):
            return fl.LogisticRegression().fit(X, y).decision_function(X.head(3))

    np.testing.assert_allclose(scores(count), scores(1), rtol=1e-3)
