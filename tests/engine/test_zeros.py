"""A first layer that keeps the zeros of X, and centres by other means, trains the same model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlin as fl

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("batch_size", [64, 1100])
def test_standardising_mostly_zero_rows(threads, batch_size):
    rng = np.random.default_rng(0)
    X = (rng.random((1200, 200)) * (rng.random((1200, 200)) < 0.1)).astype(np.float32)
    X[:, 7] = rng.normal(1e6, 1, len(X))  # folding this centre would lose every digit
    y = rng.integers(3, size=len(X))
    centre, spread = X.mean(axis=0, dtype=float).astype(np.float32), X.std(axis=0, dtype=float)

    def scores(rows, standardize):
        model = fl.MLPClassifier(
            hidden_layer_sizes=(96,),
            activation="tanh",
            solver=fl.SGD(lr=0.1, batch_size=batch_size, epochs=2),
            standardize=standardize,
            random_state=0,
        )
        return model.fit(rows, y).decision_function(rows)

    expected = scores((X.astype(float) - centre) / spread, False)
    assert_allclose(scores(X, (centre, spread)), expected, atol=1e-4)
