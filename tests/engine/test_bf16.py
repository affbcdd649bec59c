"""Products in bfloat16: on AVX512-BF16 where the CPU has it, and otherwise in portable code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlin as fl
from fastlin import _core
from models.samples import problem, weights_of

pytestmark = pytest.mark.kernels
bfloat16 = pytest.importorskip("ml_dtypes").bfloat16


@pytest.fixture
def rounding():
    _core.force_bf16(True)
    try:
        if not fl.info()["bf16"]:
            pytest.skip("the AVX-512 kernels have no portable form of the instruction")
        yield
    finally:
        _core.force_bf16(False)


def rounded(array):
    return array.astype(bfloat16).astype(np.float64)


def mlp(precision):
    solver = fl.SGD(lr=0.1, batch_size=100, epochs=5, momentum=0.9)
    return fl.MLPClassifier(
        hidden_layer_sizes=(70,),
        solver=solver,
        standardize=False,
        precision=precision,
        random_state=0,
    )


@pytest.fixture(scope="module")
def data():
    X, y = problem(fl.MLPClassifier, rows=600, columns=45)
    return X.astype(np.float32), y


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(1, 1, 1), (7, 33, 5), (101, 1003, 83)])
def test_ops_multiply_bfloat16(rounding, threads, orders, rows, inner, columns):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, inner)).astype(bfloat16, order=orders[0])
    b = rng.normal(size=(inner, columns)).astype(bfloat16, order=orders[1])
    assert_allclose(rounded(fl.ops.matmul(a, b)), rounded(a) @ rounded(b), 2**-8, 1e-4)


def test_a_model_rounds_its_inputs_and_nothing_else(rounding, data, tmp_path):
    X, y = data
    full, model = mlp("full").fit(X, y), mlp("bf16").fit(X, y)
    assert 0 < np.abs(weights_of(model) - weights_of(full)).max() < 0.05
    assert (rounded(model.coefs_[0]) != model.coefs_[0]).mean() > 0.9

    (w1, w2), (b1, b2) = map(rounded, model.coefs_), map(rounded, model.intercepts_)
    expected = rounded(np.maximum(rounded(X) @ w1 + b1, 0)) @ w2 + b2
    # A few hidden units lie so near a tie that float32 rounds them the other way.
    assert np.quantile(np.abs(model.decision_function(X) - expected), 0.95) < 1e-5

    model.save(tmp_path / "model")
    assert_array_equal(fl.load(tmp_path / "model").decision_function(X), model.decision_function(X))


def test_float64_and_full_batch_fits_are_not_rounded(rounding, data):
    X, y = data
    wide = X.astype(np.float64)
    assert_array_equal(weights_of(mlp("bf16").fit(wide, y)), weights_of(mlp("full").fit(wide, y)))
    many = np.arange(len(X)) % 70
    fits = [
        fl.SoftmaxRegression(solver=fl.LBFGS(), precision=precision).fit(X, many)
        for precision in ("full", "bf16")
    ]
    assert_allclose(*map(weights_of, fits), atol=1e-3)  # only the preconditioner may be rounded


@pytest.mark.skipif(_core.multiplies_bf16(), reason="this CPU has the instruction")
def test_without_the_instruction_it_is_full_precision(data):
    assert_array_equal(weights_of(mlp("bf16").fit(*data)), weights_of(mlp("full").fit(*data)))
