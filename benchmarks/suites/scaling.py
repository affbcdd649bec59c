"""Many models in one pass, more rows, and more processes."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastlin as fl
from benchmarks import busy, datasets, processes
from benchmarks.contest import Case, Claim, Contender, Contest, Figure, race, relative_error
from benchmarks.datasets import Data
from benchmarks.descent import Descent, Layers, fitted_layers
from benchmarks.options import Options
from benchmarks.workers import fits

VALIDATION_ROWS = 1000


def sweep_contest(descent: Descent, rates: np.ndarray, data: Data, options: Options) -> Contest:
    """A sweep against separate fits. Both sides score every member on held-out rows."""
    X, held_out = options.place(data.X), (options.place(data.X_test), data.y_test)
    grid = {"solver__lr": rates.tolist()}

    def sweep() -> list[Any]:
        return fl.sweep(descent.estimator(), X, data.y, grid, validation_data=held_out).models_

    def separate() -> list[Any]:
        models = [replace(descent, lr=lr).estimator().fit(X, data.y) for lr in grid["solver__lr"]]
        for model in models:
            model.score(*held_out)
        return models

    def losses(models: list[Any]) -> list[float]:
        return [descent.loss(fitted_layers(model), data.X, data.y) for model in models]

    ours, peer = Contender("fastlin", sweep, losses), Contender("separate fits", separate, losses)
    return Contest([ours], [peer], relative_error, 1e-3, data=data.source)


def binary_heads(options: Options) -> Contest:
    data = datasets.mnist(options).scaled()
    data = Data(
        data.X,
        data.y % 2,
        data.X_test[:VALIDATION_ROWS],
        data.y_test[:VALIDATION_ROWS] % 2,
        data.source,
    )
    descent = Descent("sigmoid", 256, 0.1, shuffle=True)
    contest = sweep_contest(descent, np.geomspace(1e-3, 0.1, 16), data, options)
    contest.claims = [Claim(3)]
    return contest


def batched_heads(
    descent: Descent, rates: np.ndarray, data: Data, options: Options
) -> Callable[[], list[Layers]]:
    """Every head in one wide product, with hand-written gradients, in order."""
    import torch

    X, y, X_test = map(options.tensor, (data.X, data.y, data.X_test))
    heads, classes = len(rates), int(data.y.max()) + 1
    column_rates = options.tensor(np.repeat(rates, classes).astype(np.float32))

    def fit() -> list[Layers]:
        weights, velocity = X.new_zeros(2, X.shape[1], heads * classes)
        intercepts, drift = X.new_zeros(2, heads * classes)
        for _ in range(descent.epochs):
            for x, labels in zip(X.split(descent.batch), y.split(descent.batch), strict=True):
                slopes = torch.addmm(intercepts, x, weights).view(len(x), heads, -1).softmax(2)
                slopes[torch.arange(len(x), device=x.device), :, labels] -= 1
                slopes = slopes.view(len(x), -1)
                velocity.addmm_(x.T, slopes, beta=descent.momentum, alpha=1 / len(x))
                drift.mul_(descent.momentum).add_(slopes.mean(0))
                weights.addcmul_(velocity, column_rates, value=-1)
                intercepts.addcmul_(drift, column_rates, value=-1)
        torch.addmm(intercepts, X_test, weights).view(len(X_test), heads, -1).argmax(2)
        parts = (np.split(part.cpu().numpy(), heads, axis=-1) for part in (weights, intercepts))
        return [[layer] for layer in zip(*parts, strict=True)]

    return fit


def probe_heads(options: Options) -> Contest:
    rows, columns = options.size(12_800, 500), options.size(768, 32)
    data = datasets.hold_out(datasets.blobs(rows + VALIDATION_ROWS, columns, 100), VALIDATION_ROWS)
    descent, rates = Descent("softmax", 1024, 0.1, momentum=0.9), np.geomspace(1e-4, 0.1, 13)
    contest = sweep_contest(descent, rates, data, options)
    contest.claims = [
        Claim(against=["PyTorch batched"]),
        Claim(label="against separate fits", against=["separate fits"]),
    ]
    if options.has("torch"):
        contest.peers.append(
            Contender(
                "PyTorch batched",
                batched_heads(descent, rates, data, options),
                lambda heads: [descent.loss(layers, data.X, data.y) for layers in heads],
            )
        )
    return contest


def ten_times(options: Options, name: str) -> list[Figure]:
    """Both sizes exceed the caches, so that only the size differs."""
    rows = options.size(60_000, 200)
    X, y = fits.rows(10 * rows)
    X = options.place(X)
    contenders = [
        Contender(str(size), lambda size=size: fits.MODELS[name]().fit(X[:size], y[:size]))
        for size in (rows, 10 * rows)
    ]
    small, large = map(np.median, race(contenders, options)[0].values())
    return [Figure(f"{name}: time for {10 * rows} rows over that for {rows}", large / small, "×")]


def peak_memory(options: Options, name: str) -> list[Figure]:
    figures = []
    for rows in (options.size(60_000, 200), options.size(600_000, 2000)):
        extra, of_x = processes.python("-m", "benchmarks.workers.fits", name, rows)
        allowed = of_x / 10 + 24 * rows
        label = f"{name}: peak extra memory on {of_x / 1e6:.0f} MB of rows"
        target = f"under {allowed / 1e6:.1f} MB"
        figures.append(Figure(label, extra / 1e6, "MB", target, extra < allowed))
    return figures


def find_mpiexec() -> str | None:
    beside_python = str(Path(sys.executable).parent)
    return shutil.which("mpiexec", path=os.pathsep.join([beside_python, *os.get_exec_path()]))


def two_ranks(options: Options) -> list[Figure]:
    worker = ["-m", "benchmarks.workers.ranks", *(["--quick"] if options.quick else [])]
    measured = processes.python(*worker, launcher=[find_mpiexec(), "-n", "2"])
    if relative_error(*measured["losses"]) > 1e-2:
        raise RuntimeError(f"one rank and two reached different losses: {measured['losses']}")
    speedup = measured["one rank"] / measured["two ranks"]
    label = f"LBFGS on {measured['data']} rows: two single-threaded ranks against one"
    figures = [Figure(label, speedup, "×", "1.7×", speedup >= 1.7)]
    figures += [
        Figure(f"all-reduce of {size} float32 over two ranks", seconds * 1e6, "µs")
        for size, seconds in measured["all-reduce"].items()
    ]
    # Two ranks halve a batch's arithmetic and add the overhead: equal where rows × cost / 2 is it.
    overhead, row = measured["step overhead"], measured["row"]
    return [
        *figures,
        Figure("SGD on 784-10: what a second rank adds to a step", overhead * 1e6, "µs"),
        Figure("SGD on 784-10: one thread's time for a row", row * 1e6, "µs"),
        Figure("SGD on 784-10: whole batch at which two ranks pay", 2 * overhead / row, "rows"),
    ]


def cases(options: Options) -> list[Case]:
    found = [
        Case("sweep 16 binary heads", partial(binary_heads, options)),
        Case("sweep 13 rates, 768-100", partial(probe_heads, options)),
    ]
    found += [Case(f"ten times {name}", partial(ten_times, options, name)) for name in fits.MODELS]
    if options.on_gpu:
        return found
    if sys.platform == "linux":
        found += [
            Case(f"memory {name}", partial(peak_memory, options, name)) for name in fits.MODELS
        ]
    if options.has("mpi4py") and find_mpiexec():
        found.append(Case("mpi", partial(two_ranks, options)))
    return found + busy.cases(options)
