"""Every way of sharing work among any number of threads gives the answer of one thread."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastlin as fl
from fastlin import _core
from models.samples import outputs
from native_problem import using_threads

pytestmark = pytest.mark.kernels

# In the order of `Sharing` in csrc/cpu/threads.hpp.
WAYS = ["cheapest", "rows", "replicas", "features", "kernels"]
LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: X[::-1].copy()[::-1],
]
TABLES = [*LAYOUTS, pd.DataFrame, scipy.sparse.csr_array]


@contextmanager
def sharing(way, threads):
    _core.force_sharing(WAYS.index(way))
    try:
        with using_threads(threads):
            yield
    finally:
        _core.force_sharing(0)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, most, least=1):
        """Log-uniform, so that a share is often empty or tiny."""
        return int(np.exp(self.rng.uniform(np.log(least), np.log(most + 1))))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def array(self, *shape, dtype=np.float64, layouts=LAYOUTS):
        return self.pick(*layouts)(self.rng.normal(size=shape).astype(dtype))


def assert_threads_agree(draw, compute, tolerance):
    with using_threads(1):
        expected = compute()
    for way in WAYS:
        threads = draw.size(64, least=2)
        with sharing(way, threads):
            found = compute()
        for ours, alone in zip(found, expected, strict=True):
            bound = tolerance * max(np.abs(alone).max(), 1)
            np.testing.assert_allclose(ours, alone, 0, bound, err_msg=f"{way}, {threads} threads")


@pytest.mark.parametrize("seed", range(60))
def test_fit_and_predict(seed):
    draw = Draw(seed)
    rows, columns, width = draw.size(300), draw.size(600), draw.size(70)
    dtype = draw.pick(np.float64, np.float64, np.float32)
    table = draw.pick(*TABLES)
    values = draw.rng.normal(draw.pick(0, 10), 1, (rows, columns)).astype(dtype)
    X, few = table(values), table(values[: draw.size(20)])

    is_deep, has_classes = draw.pick(False, True), rows > 2 and draw.pick(False, True)
    steps = {"lr": 0.1 / columns, "batch_size": draw.size(rows), "epochs": 2}
    steps["batch_size"] = max(steps["batch_size"], rows // 10)
    solvers = [fl.SGD(**steps), fl.SGD(**steps, momentum=0.5)]
    if dtype == np.float64:  # these magnify rounding errors
        solvers += [fl.Adam(**steps, eps=1e-3)]
        solvers += [] if is_deep else [fl.LBFGS(max_iter=3) if has_classes else fl.Exact()]
    settings = {"solver": draw.pick(*solvers), "l2": 0.1, "random_state": 0}
    if is_deep:
        hidden = tuple(draw.size(100) for _ in range(draw.size(2)))
        settings |= {"hidden_layer_sizes": hidden, "activation": "tanh"}
    if has_classes:
        model = (fl.MLPClassifier if is_deep else fl.SoftmaxRegression)(**settings)
        y = np.arange(rows) % max(min(width, rows // 2), 2)
    else:
        model = (fl.MLPRegressor if is_deep else fl.LinearRegression)(**settings)
        y = draw.rng.normal(size=(rows, width)).astype(dtype)

    def compute():
        with warnings.catch_warnings(action="ignore"):  # three iterations do not converge
            model.fit(X, y)
        return outputs(model, X), outputs(model, few)

    assert_threads_agree(draw, compute, 1e-8 if dtype == np.float64 else 1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_ops(seed):
    draw = Draw(seed)
    rows, inner, width = draw.size(300), draw.size(600), draw.size(200)
    dtype = draw.pick(np.float32, np.float64)
    x, weight = draw.array(rows, inner, dtype=dtype), draw.array(width, inner, dtype=dtype)
    logits, targets = draw.array(rows, width, dtype=dtype), draw.array(rows, width, dtype=dtype)
    labels = draw.rng.integers(width, size=rows)
    bias, reduction = targets[0], draw.pick("mean", "sum", "none")

    def compute():
        stepped, first, second = logits.copy(), np.zeros_like(logits), np.zeros_like(logits)
        fl.ops.sgd_update(stepped, targets, lr=0.1)
        adam = {"step": 1, "lr": 0.1, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
        fl.ops.adam_update(stepped, targets, first, second, **adam)
        return (
            stepped,
            fl.ops.matmul(x, weight.T),
            fl.ops.matmul(x.T, logits),
            fl.ops.linear(x, weight, bias, activation="relu"),
            fl.ops.softmax(logits),
            fl.ops.sigmoid(logits),
            *fl.ops.softmax_cross_entropy(logits, labels, reduction=reduction),
            *fl.ops.squared_error(logits, targets, reduction=reduction),
            *fl.ops.linear_cross_entropy(x, weight / dtype(inner), labels, bias=bias),
        )

    assert_threads_agree(draw, compute, 1e-12 if dtype == np.float64 else 1e-5)


@pytest.mark.parametrize("count", [2, 16])
def test_a_wide_frame_with_fewer_rows_than_threads(count):
    X = pd.DataFrame(np.random.default_rng(0).normal(10, 1, (60, 12600)))
    y = np.arange(60) % 2

    def scores(threads):
        with using_threads(threads):
            return fl.LogisticRegression().fit(X, y).decision_function(X.head(3))

    np.testing.assert_allclose(scores(count), scores(1), rtol=1e-3)
