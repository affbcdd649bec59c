"""What only a GPU has: its absence, its memory and its streams."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cuda_stand_in
import fastlin as fl
from devices import to_device, to_numpy
from fastlin import _core
from models.samples import problem, weights_of

only_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def ask_for_a_gpu(preamble=""):
    """The error, in a process that sees no GPU and has just worked on the CPU."""
    code = f"""{preamble}
import sys
import fastlin as fl
from fastlin import _core
assert fl.ops.relu([-1.0, 2.0]).tolist() == [0, 2]
assert not sys.modules.get("fastlin._cuda")
try:
    _core.Network([1, 1], float64=False, device=0)
except RuntimeError as error:
    assert fl.info()["cuda_unavailable"] == str(error)
    print(error)
"""
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)


def test_a_build_without_cuda_says_so():
    assert "no CUDA support" in ask_for_a_gpu("import sys; sys.modules['fastlin._cuda'] = None")


def test_a_missing_driver_or_device_is_named():
    if cuda_stand_in.runtime or not find_spec("fastlin._cuda"):
        pytest.skip("needs a build with CUDA")
    expected = "finds no CUDA device" if fl.info()["cuda_devices"] else "NVIDIA driver"
    assert expected in ask_for_a_gpu()


@only_cuda
def test_a_device_that_is_not_there(device):
    with pytest.raises(RuntimeError, match="no CUDA device 99"):
        _core.Network([1, 1], float64=False, device=99)


@only_cuda
def test_the_device_works_on_after_running_out_of_memory(device):
    with pytest.raises(MemoryError):
        _core.Network([1 << 20, 1 << 20], float64=False, device=0)
    network = _core.Network([2, 1], float64=False, device=0)
    network.write(np.array([1, 2, 3]))
    assert network.predict(np.array([[10, 100]], np.uint8), "outputs")[0].item() == 213


SGD = fl.SGD(lr=0.02, batch_size=8, epochs=2)
ADAM = fl.Adam(lr=0.002, batch_size=4, epochs=2)
DEEP = {"hidden_layer_sizes": (6,) * 7, "activation": "tanh"}
PATHS = {
    "narrow": (fl.SoftmaxRegression, {"solver": SGD}, np.asarray),
    "small": (fl.MLPRegressor, {"solver": ADAM, "hidden_layer_sizes": (9,)}, np.asarray),
    "sparse": (fl.LogisticRegression, {"solver": SGD}, sparse.csr_array),
    "graph": (
        fl.MLPClassifier,
        {"solver": fl.SGD(lr=0.02, batch_size=2, epochs=1), **DEEP},
        np.asarray,
    ),
    "full batch": (fl.SoftmaxRegression, {"solver": fl.LBFGS(tol=1e-9), "l2": 0.1}, np.asarray),
}


@only_cuda
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-7)])
def test_a_fit_agrees_with_the_cpu_and_repeats_its_bits(device, path, dtype, tolerance):
    kind, settings, layout = PATHS[path]
    X, y = problem(kind, rows=75, columns=20)
    on_cpu, first, second = (
        weights_of(kind(**settings, device=place, random_state=0).fit(layout(X.astype(dtype)), y))
        for place in ("cpu", device, device)
    )
    assert_allclose(first, on_cpu, rtol=0, atol=tolerance)
    assert_array_equal(first, second)


@only_cuda
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "quantile"])
@pytest.mark.parametrize(
    ("kind", "settings", "layout"),
    [
        (fl.LinearRegression, {}, np.asarray),
        (fl.LinearRegression, {}, sparse.csr_array),
        (fl.MLPRegressor, {"hidden_layer_sizes": (5,)}, np.asarray),
        (fl.MLPRegressor, {"hidden_layer_sizes": (5,)}, sparse.csr_array),
    ],
    ids=["narrow", "sparse", "small", "layered"],
)
def test_each_path_takes_each_loss_with_offsets(device, loss, kind, settings, layout):
    rng = np.random.default_rng(0)
    X, y, offset = layout(rng.normal(size=(20, 12))), rng.gamma(2, size=20), rng.normal(size=20)
    solver = fl.SGD(lr=0.01, batch_size=8, epochs=1)
    actual, expected = (
        kind(loss=loss, solver=solver, device=place, random_state=0, **settings).fit(
            X, y, offset=offset
        )
        for place in (device, "cpu")
    )
    assert_allclose(actual.history_["step_loss"], expected.history_["step_loss"], rtol=1e-9)
    assert_allclose(weights_of(actual), weights_of(expected), rtol=0, atol=1e-10)


@only_cuda
def test_an_ensemble_of_regressors_agrees_with_the_cpu(device):
    X, y = problem(fl.LinearRegression, rows=40, columns=3)
    solver = fl.Adam(lr=0.01, batch_size=20, epochs=2)
    settings = {"members": 2, "hidden_layer_sizes": (5,), "solver": solver, "random_state": 0}
    actual, expected = (fl.TabularRegressor(device=place, **settings) for place in (device, "cpu"))
    assert_allclose(actual.fit(X, y).predict(X), expected.fit(X, y).predict(X), rtol=1e-4)


@only_cuda
def test_bfloat16_precision_is_tf32_on_a_gpu(device):
    X, y = problem(fl.MLPClassifier, rows=16)
    settings = {"solver": SGD, "device": device, "random_state": 0, **DEEP}
    bf16, tf32 = (
        weights_of(fl.MLPClassifier(precision=precision, **settings).fit(X.astype(np.float32), y))
        for precision in ("bf16", "tf32")
    )
    assert_array_equal(bf16, tf32)


@only_cuda
def test_a_result_outlives_the_readers_that_its_library_has_queued(device):
    if not cuda_stand_in.runtime:
        pytest.skip("needs the stand-in's arrays; tests/test_jax.py has JAX's")
    x = to_device(np.arange(-2.0, 3.0), device)
    queued = cuda_stand_in.asarray(fl.ops.relu(x), copy=True)
    cuda_stand_in.runtime.stand_in_finish_default_stream()
    assert to_numpy(queued).tolist() == [0, 0, 0, 1, 2]


class UnsignedStrides:
    """Exports a NumPy array as CuPy 14 would."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **settings):
        capsule = self.array.__dlpack__(**settings)
        strides = cuda_stand_in.Tensor.inside(capsule, versioned=True).strides
        for axis, stride in enumerate(self.array.strides):
            strides[axis] = stride % 2**64 // self.array.itemsize
        return capsule


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_reversed_view_with_unsigned_strides_is_seen_to_overlap(dtype):
    x = np.arange(200, dtype=dtype).reshape(2, 100)
    expected = x[::-1].copy()
    fl.ops.relu(UnsignedStrides(x[::-1]), out=x)
    assert_array_equal(x, expected)


@only_cuda
@pytest.mark.no_stand_in
def test_cupy_arrays_on_a_stream_of_their_own(device):
    cupy = pytest.importorskip("cupy")
    X, y = problem(fl.SoftmaxRegression, rows=3000)
    model = fl.SoftmaxRegression(solver=SGD, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(X)
        probabilities = model.fit(x, y).predict_proba(x)
        assert isinstance(probabilities, cupy.ndarray)
        assert_allclose(probabilities.get(), expected, atol=1e-9)
        assert_allclose(fl.ops.matmul(x.T, x).get(), X.T @ X, atol=1e-8)
        fl.ops.relu(x[::-1], out=x)
        assert_array_equal(x.get(), np.maximum(X[::-1], 0))


@only_cuda
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_data_larger_than_the_gpu_streams_through_it(device, layout):
    if not cuda_stand_in.runtime:
        pytest.skip("needs the stand-in's card of 32 MiB")
    rng = np.random.default_rng(0)
    X = layout(rng.normal(size=(2200, 2000)))
    if sparse.issparse(X):
        X = X.data, X.indices, X.indptr, X.shape[1]
    targets = {"labels": rng.integers(2, size=2200), "subset": rng.permutation(2200)[:350]}

    def train(ordinal):
        network = _core.Network([2000, 1], float64=True, device=ordinal, loss="sigmoid")
        data = _core.Dataset(X, float64=True, device=ordinal, **targets)
        trainer = _core.Trainer(network, data, method="sgd", batch_size=64, tuning=[(0.1, 0, 0, 0)])
        return trainer.run().ravel(), network.read(), network.predict(data, "outputs")[0]

    for streamed, expected in zip(train(2), train(-1), strict=True):
        assert_allclose(streamed, expected, rtol=0, atol=1e-12)


@only_cuda
@pytest.mark.no_stand_in
def test_work_follows_the_callers_stream(device):
    import torch

    generator = torch.Generator().manual_seed(0)
    source = torch.randn(4096, 64, generator=generator)
    y = (source[:, 0] > 0).numpy()
    model = fl.LogisticRegression(solver=fl.SGD(lr=0.1, batch_size=32, epochs=2), random_state=0)
    expected = model.fit(source.numpy(), y).coef_
    source, X = source.cuda(), torch.zeros(source.shape, device=device)
    torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # any other stream would still see zeros
        positive = fl.ops.relu(X.copy_(source))
        assert torch.equal(positive, source.relu())
        X.zero_()
        torch.cuda._sleep(100_000_000)
        assert_allclose(model.fit(X.copy_(source), y).coef_, expected, atol=1e-4)


@only_cuda
@pytest.mark.no_stand_in
def test_a_step_of_ops_can_be_captured(device):
    import torch

    x, weight = torch.zeros(64, 900, device=device), torch.zeros(10, 900, device=device)
    labels = torch.arange(64, device=device) % 10
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss, slopes = fl.ops.softmax_cross_entropy(fl.ops.linear(x, weight), labels)
        fl.ops.sgd_update(weight, fl.ops.matmul(slopes.T, x), lr=0.1)

    x.normal_(generator=torch.Generator(device).manual_seed(0))
    reference = torch.zeros_like(weight, requires_grad=True)
    for _ in range(3):
        graph.replay()
        expected = torch.nn.functional.cross_entropy(x @ reference.T, labels)
        reference = reference - 0.1 * torch.autograd.grad(expected, reference)[0]
        torch.testing.assert_close(loss, expected.detach())
    torch.testing.assert_close(weight, reference.detach())
