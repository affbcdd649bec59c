"""Time per epoch of the same fit; the check shows the loss that each side reached."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import fastlin as fl
from benchmarks import datasets
from benchmarks.contest import Case, Claim, Contender, Contest, Figure, race
from benchmarks.datasets import Data
from benchmarks.descent import Descent
from benchmarks.descent_contest import descent_contest, fastlin_fit
from benchmarks.options import Options


@dataclass(frozen=True)
class Workload:
    load: Callable[[Options], Data]
    descent: Descent
    cpu: tuple[float, float]  # target and goal
    gpu: tuple[float, float] = (3, 5)


def tabular(options: Options) -> Data:
    return datasets.blobs(options.size(100_000, 1000), 54, 7)


def embeddings(options: Options) -> Data:
    return datasets.blobs(options.size(51_200, 2048), options.size(768, 48), 1000)


def classes(count: int, options: Options) -> Data:
    return datasets.blobs(options.size(30_000, 1000), options.size(784, 48), count)


def centred_mnist(options: Options) -> Data:
    """With no zeros for fastlin to skip."""
    data = datasets.mnist(options).scaled()
    return replace(data, X=data.X - data.X.mean())


SHUFFLED = {"shuffle": True, "momentum": 0.9}
MLP = Descent("one_hot", 512, 0.05, (256, 64), **SHUFFLED)
WORKLOADS = {
    "mnist64": Workload(datasets.mnist, Descent("softmax", 64, 0.1), (5, 10)),
    "mnist256": Workload(datasets.mnist, Descent("softmax", 256, 0.1, shuffle=True), (4, 6)),
    "cifar64": Workload(datasets.cifar10, Descent("softmax", 64, 0.005), (4, 6)),
    "housing": Workload(datasets.housing, Descent("regression", 128, 0.002, epochs=10), (2, 5)),
    "mlp": Workload(datasets.mnist, MLP, (1.6, 2), (2, 3)),
    "mlp-centred": Workload(centred_mnist, MLP, (1.4, 1.55), (2, 3)),
    "tabular": Workload(tabular, Descent("softmax", 200, 0.01, (100,), **SHUFFLED), (4, 6)),
    "probe": Workload(embeddings, Descent("softmax", 1024, 0.1, **SHUFFLED), (1.4, 1.7), (1.2, 2)),
    **{
        f"classes{count}": Workload(partial(classes, count), Descent("softmax", 100, 0.01), (3, 5))
        for count in (23, 48)
    },
}


def build(workload: Workload, options: Options) -> Contest:
    raw, descent = workload.load(options), workload.descent
    has_pixels = raw.X.dtype == np.uint8
    data = raw.scaled() if has_pixels else raw
    contest = descent_contest(descent, data.X, data.y, options)
    contest.data = data.source
    contest.claims = [Claim(*(workload.gpu if options.on_gpu else workload.cpu))]

    def add_row(label: str, *arrays: np.ndarray, **settings: object) -> None:
        contest.ours.append(fastlin_fit(label, descent, *arrays, data.y, **settings))
        contest.claims.append(Claim(label=label, subject=label))

    if descent.precision == "bf16":
        contest.claims = [
            Claim(
                2, 2.5, against=[each.name for each in contest.peers if "autocast" not in each.name]
            ),
            Claim(1.3, 1.6, "against bfloat16", against=["PyTorch autocast"]),
        ]
    if descent.precision != "full":
        return contest
    if has_pixels:
        add_row("uint8", options.place(raw.X), raw.X, standardize=(0, 255))
    if options.on_gpu:
        add_row("from NumPy", data.X, data.X, device="cuda")
    return contest


def standardising(options: Options) -> list[Figure]:
    """Centring the pixels must not cost the MLP its skipped zeros."""
    data = datasets.mnist(options).scaled()
    X = options.place(data.X)
    contenders = [
        Contender(str(standardize), partial(MLP.estimator(standardize=standardize).fit, X, data.y))
        for standardize in (False, True)
    ]
    raw, standardised = map(statistics.median, race(contenders, options)[0].values())
    ratio = standardised / raw
    return [
        Figure("mlp with standardize=True, over mlp", ratio, "×", "1.15× at most", ratio <= 1.15)
    ]


def cases(options: Options) -> list[Case]:
    workloads = dict(WORKLOADS)
    if options.on_gpu:
        for name, workload in WORKLOADS.items():
            descent = replace(workload.descent, precision="tf32")
            workloads[f"{name}-tf32"] = replace(workload, descent=descent, gpu=(1, 2))
    elif fl.info()["bf16"]:
        for name in ("mlp-centred", "probe"):
            descent = replace(WORKLOADS[name].descent, precision="bf16")
            workloads[f"{name}-bf16"] = replace(WORKLOADS[name], descent=descent)
    found = [Case(name, partial(build, workload, options)) for name, workload in workloads.items()]
    return [*found, Case("mlp-standardised", partial(standardising, options))]
