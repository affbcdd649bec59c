"""Time per call of the Python interfaces around the kernels."""

import statistics
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import fastlin as fl
from benchmarks import datasets, operations, processes
from benchmarks.contest import (
    Case,
    Claim,
    Contender,
    Contest,
    Figure,
    median_seconds,
    relative_error,
)
from benchmarks.descent import Descent
from benchmarks.operations import Form, excerpt
from benchmarks.options import Options
from benchmarks.prediction import prediction_contest
from benchmarks.suites.kernels import LOGITS, named

TIMED_IMPORT = (
    "import numpy, time; start = time.perf_counter(); import fastlin;"
    " print(time.perf_counter() - start)"
)
COLD_START = """
import sys, time
start = time.perf_counter()
import numpy as np
numpy = time.perf_counter() - start
import fastlin as fl
fl.load_predictor(sys.argv[1]).predict(np.zeros((1, 784), np.float32))
print([numpy, time.perf_counter() - start])
"""


def predict(options: Options, rows: int, target: float) -> Contest:
    data = datasets.mnist(options).scaled()
    model = Descent("softmax", 256, 0.1, epochs=1).estimator().fit(data.X, data.y)
    X = data.X[:rows]
    contest = prediction_contest(model, X, X, X.dtype, options.has("sklearn"))
    contest.claims = [
        Claim(target, against=["scikit-learn"]),
        Claim(label="unchecked NumPy", against=["NumPy"]),
    ]
    contest.data = data.source
    return contest


def with_backward(options: Options, name: str, shape: tuple[int, ...]) -> Contest:
    contest = operations.autograd(name, Form(options), *(options.size(n, 100) for n in shape))
    contest.claims = [Claim(1)]
    return contest


def binary_loss(options: Options, shape: tuple[int, int], weighted: bool) -> Contest:
    rows, columns = (options.size(side, 100) for side in shape)
    contest = operations.binary_autograd(Form(options), rows, columns, weighted)
    contest.claims = [Claim(1)]
    return contest


def optimizer_step(options: Options, optimizer: str, **settings: float) -> Contest:
    """Over the six tensors of a 784-256-64-10 network."""
    import torch

    import fastlin.torch

    form = Form(options)
    shapes = [(256, 784), (256,), (64, 256), (64,), (10, 64), (10,)]

    def stepping(name: str, kind: Callable[..., Any]) -> Contender:
        parameters = tuple(form.tensor(form.random(*shape)).requires_grad_() for shape in shapes)
        for parameter in parameters:
            parameter.grad = form.tensor(form.random(*parameter.shape, seed=1))
        step = kind(parameters, **settings).step
        return Contender(name, step, lambda _: excerpt(parameters))

    ours, stock = getattr(fastlin.torch, optimizer), getattr(torch.optim, optimizer)
    peers = [stepping("PyTorch", stock), stepping("PyTorch fused", partial(stock, fused=True))]
    return Contest([stepping("fastlin", ours)], peers, relative_error, 1e-5, [Claim(1)])


def data_loader(options: Options) -> Contest:
    """An epoch of shuffled batches. Each loader has its own order, so sums are compared."""
    data = datasets.mnist(options)
    X, y, size = data.X, data.y, 64

    def epoch(name: str, batches: Callable[[], Iterable[Any]]) -> Contender:
        def total(_: Any) -> list[np.ndarray]:
            return [sum(np.asarray(b[1], float) @ np.asarray(b[0]) for b in batches())]

        return Contender(name, lambda: sum(1 for _ in batches()), total)

    def by_hand() -> Iterable[Any]:
        order = np.random.default_rng(0).permutation(len(X))
        return ((X[rows], y[rows]) for rows in np.split(order, range(size, len(X), size)))

    peers = [epoch("NumPy indexing", by_hand)]
    if options.has("torch"):
        from torch.utils import data as loading

        tensors = loading.TensorDataset(options.tensor(X), options.tensor(y))
        sampler = loading.BatchSampler(loading.RandomSampler(tensors), size, drop_last=False)
        loader = loading.DataLoader(tensors, batch_size=None, sampler=sampler)
        stock = loading.DataLoader(tensors, batch_size=size, shuffle=True)
        peers += [epoch("PyTorch by batch", loader.__iter__), epoch("PyTorch", stock.__iter__)]
    ours = epoch("fastlin", fl.data.DataLoader(X, y, batch_size=size, shuffle=True).__iter__)
    claims = [Claim(10, against=["PyTorch"]), Claim(label="fastest by hand")]
    return Contest([ours], peers, relative_error, 0, claims, data.source)


def load_time(options: Options) -> list[Figure]:
    if datasets.mnist(options).source != "MNIST":
        return []
    seconds = median_seconds(partial(fl.data.load_mnist, download=False), options)
    return [Figure("load_mnist from FASTLIN_DATA", seconds * 1e3, "ms")]


def import_time(options: Options) -> list[Figure]:
    times = [processes.python("-c", TIMED_IMPORT) for _ in range(options.size(7, 1))]
    added = statistics.median(times) * 1e3
    return [Figure("import fastlin, after NumPy", added, "ms", "under 30 ms", added < 30)]


def cold_start(options: Options) -> list[Figure]:
    """From a new interpreter's first import to a saved model's first prediction."""
    data = datasets.mnist(options)
    model = Descent("softmax", 256, 0.1, epochs=1).estimator().fit(data.X[:1000], data.y[:1000])
    with tempfile.NamedTemporaryFile() as file:
        model.save(file.name, resumable=False)
        runs = [processes.python("-c", COLD_START, file.name) for _ in range(options.size(15, 1))]
    numpy, whole = np.median(runs, axis=0).tolist()
    ratio = whole / numpy
    return [
        Figure("load_predictor and predict, from cold", whole * 1e3, "ms"),
        Figure("the same, over importing NumPy", ratio, "×", "under 2×", ratio < 2),
    ]


def cases(options: Options) -> list[Case]:
    found = []
    if not options.on_gpu:
        found += [
            Case("predict 1 row", partial(predict, options, 1, 10)),
            Case("predict 60000 rows", partial(predict, options, 60_000, 2)),
            Case("DataLoader epoch", partial(data_loader, options)),
            Case("load_mnist", partial(load_time, options)),
            Case("import", partial(import_time, options)),
            Case("cold start", partial(cold_start, options)),
        ]
    if options.has("torch"):
        shapes = {
            "cross_entropy": [*LOGITS[:3], (1024, 32_000)],
            "linear_cross_entropy": [(256, 784, 10), (1024, 256, 8000)],
        }
        found += [
            Case(named(f"torch.{name}", shape), partial(with_backward, options, name, shape))
            for name in shapes
            for shape in shapes[name]
        ]
        found += [
            Case(
                named("torch.binary_cross_entropy", shape) + " with pos_weight" * weighted,
                partial(binary_loss, options, shape, weighted),
            )
            for weighted in (False, True)
            for shape in [(256, 1), (4096, 100)]
        ]
        found += [
            Case("torch.SGD step", partial(optimizer_step, options, "SGD", lr=0.1, momentum=0.9)),
            Case("torch.AdamW step", partial(optimizer_step, options, "AdamW")),
        ]
    return found
