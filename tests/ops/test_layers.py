import numpy as np
import pytest

from ops import support
from ops.support import FLOATS, assert_close, awkward, call, normal, sizes, wide

pytestmark = pytest.mark.kernels

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": support.sigmoid,
}


def maybe_out(rng, shape, dtype):
    return {"out": awkward(rng, np.full(shape, np.nan, dtype))} if rng.random() < 0.5 else {}


def check_matmul(device, a, b, **out):
    product = call(device, "matmul", a, b, **out)
    assert_close(product, wide(a) @ wide(b), a.dtype, abs(wide(a)) @ abs(wide(b)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_matmul_over_shapes_and_strides(device, dtype):
    rng = np.random.default_rng(0)
    for _ in range(120):
        m, k, n = sizes(rng, 3)
        a, b = normal(rng, (m, k), dtype), normal(rng, (k, n), dtype)
        check_matmul(device, a, b, **maybe_out(rng, (m, n), dtype))


@pytest.mark.parametrize("shape", [(3001, 70, 10), (70, 3001, 10), (10, 70, 3001), (210, 530, 270)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.no_stand_in
def test_matmul_across_blocks_and_threads(device, shape, orders):
    rng = np.random.default_rng(1)
    a = rng.standard_normal(shape[:2], np.float32).copy(orders[0])
    check_matmul(device, a, rng.standard_normal(shape[1:], np.float32).copy(orders[1]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "k"), [(301, 37), (13, 9001), (40_000, 30)])
@pytest.mark.no_stand_in
def test_matmul_of_each_narrow_width(device, dtype, m, k):
    rng = np.random.default_rng(7)
    padded = np.full((m, k + 1), np.nan, dtype)  # which a read past a row's end would pick up
    padded[:, :k] = rng.standard_normal((m, k))
    for n in range(1, 51, 7 if m > 1000 else 1):
        check_matmul(device, padded[:, :k], normal(rng, (k, n), dtype))


@pytest.mark.parametrize("shape", [(1, 3001, 40), (7, 3001, 100), (300, 70, 10), (50, 500, 70)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.no_stand_in
def test_matmul_keeps_infinities(device, shape, order):
    a, b = np.ones(shape[:2], np.float32), np.ones(shape[1:], np.float32, order)
    b[0, :2] = np.inf, -np.inf
    np.testing.assert_array_equal(call(device, "matmul", a, b), a[:, :1] * b.sum(0))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9,), (9,)),
        ((9,), (9, 4)),
        ((4, 9), (9,)),
        ((1,), (1, 1)),
        ((0, 3), (3, 2)),
        ((2, 3), (3, 0)),
        ((5, 0), (0, 40)),
        ((0,), (0,)),
    ],
)
def test_matmul_of_vectors_and_empty_matrices(device, left, right):
    rng = np.random.default_rng(2)
    check_matmul(device, normal(rng, left, np.float32), normal(rng, right, np.float32))


@pytest.mark.parametrize("dtype", FLOATS)
def test_linear(device, dtype):
    rng = np.random.default_rng(3)
    for _ in range(80):
        inputs, outputs = sizes(rng, 2)
        batch = [(), sizes(rng, 1), (3, *sizes(rng, 1))][rng.integers(3)]
        x = normal(rng, (*batch, inputs), dtype)
        weight = normal(rng, (outputs, inputs), dtype, 0.2)
        bias = normal(rng, outputs, dtype) if rng.random() < 0.7 else None
        activation = rng.choice(list(ACTIVATIONS))
        out = maybe_out(rng, (*batch, outputs), dtype)
        actual = call(device, "linear", x, weight, bias, activation=activation, **out)
        offset = 0 if bias is None else wide(bias)
        expected = ACTIVATIONS[activation](wide(x) @ wide(weight).T + offset)
        terms = abs(wide(x)) @ abs(wide(weight)).T + abs(offset) + abs(expected)
        assert_close(actual, expected, dtype, terms)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["relu", "sigmoid", "softmax", "log_softmax"])
def test_activations(device, name, dtype):
    rng = np.random.default_rng(4)
    shapes = [(), (0, 3), (5000,), (3, 2100), (2001, 10), (3, 4, 5)]
    for shape in shapes + [sizes(rng, 2) for _ in range(40)]:
        x = normal(rng, shape, dtype, 3) if shape else np.array(-0.5, dtype)
        actual = call(device, name, x, **maybe_out(rng, shape, dtype))
        if name in ACTIVATIONS:
            assert_close(actual, ACTIVATIONS[name](wide(x)), dtype)
            continue
        log = support.log_softmax(np.atleast_1d(x)).reshape(shape)
        factor = 1 if name == "log_softmax" else np.exp(log)
        expected = log if name == "log_softmax" else factor
        assert_close(actual, expected, dtype, (1 + abs(log)) * factor)


@pytest.mark.parametrize("width", [4, 100])
def test_activations_at_the_extremes(device, width):
    x = np.full((1, width), -np.inf, np.float32)
    x[0, :3] = [1e30, -1e30, 1e30]
    assert call(device, "softmax", x).tolist() == [[0.5, 0, 0.5] + [0] * (width - 3)]
    assert call(device, "sigmoid", x).tolist() == [[1, 0, 1] + [0] * (width - 3)]
    assert call(device, "log_softmax", x)[0, -1] == -np.inf
    x[0, 1] = np.nan
    assert np.isnan(call(device, "softmax", x)).all()
    for name in ("relu", "sigmoid"):
        assert np.flatnonzero(np.isnan(call(device, name, x))).tolist() == [1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m", [67, 20_011])
@pytest.mark.no_stand_in
def test_matmul_of_a_few_short_rows(device, dtype, m):
    rng = np.random.default_rng(8)
    for k, n in [(1, 3), (1, 13), (1, 32), (2, 7), (2, 16), (5, 3), (10, 3)]:
        a = rng.standard_normal((k, m)).astype(dtype).T
        check_matmul(device, a, rng.standard_normal((k, n)).astype(dtype))


@pytest.mark.parametrize("n", [16, 300])
def test_a_long_sum_of_rows_keeps_its_digits(n):
    rows = np.broadcast_to(np.full(n, 0.1, np.float32), (400_000, n))
    total = call("cpu", "matmul", np.ones((1, len(rows)), np.float32), rows)
    np.testing.assert_allclose(total, 40_000, rtol=2e-5)
