"""Fits on two cores beside one busy process, against one thread alone."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fastlin as fl
from benchmarks import datasets
from benchmarks.contest import Case, Figure, median_seconds
from benchmarks.descent import Descent
from benchmarks.options import Options

MOST_SLOWDOWN = 1.3


def confine(cores: set[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores)


@contextmanager
def beside_a_busy_process() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    confine(set(sorted(cores)[:2]))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
            confine(cores)


def slowdown(name: str, model: Any, options: Options) -> list[Figure]:
    data = datasets.mnist(options).scaled()
    fit = partial(model.fit, data.X, data.y)
    try:
        fl.set_num_threads(1)
        alone = median_seconds(fit, options)
        fl.set_num_threads(2)
        with beside_a_busy_process():
            ratio = median_seconds(fit, options) / alone
    finally:
        fl.set_num_threads(None)
    label = f"{name} on two threads beside a busy process, over one thread alone"
    return [Figure(label, ratio, "×", f"{MOST_SLOWDOWN}× at most", ratio <= MOST_SLOWDOWN)]


def cases(options: Options) -> list[Case]:
    if options.on_gpu or sys.platform != "linux":
        return []
    models = {
        "SGD": Descent("softmax", 64, 0.1).estimator(),
        "MLP": Descent("one_hot", 512, 0.05, (256, 64), shuffle=True, momentum=0.9).estimator(),
        "LBFGS": fl.SoftmaxRegression(solver=fl.LBFGS()),
    }
    return [
        Case(f"busy {name}", partial(slowdown, name, model, options))
        for name, model in models.items()
    ]
