"""Train on handwritten digits beside a NumPy loop: `python -m benchmarks.demo [digits|mnist]`."""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits

import fastlin as fl
from benchmarks import report
from benchmarks.contest import judge
from benchmarks.datasets import Data, hold_out
from benchmarks.descent import Descent
from benchmarks.descent_contest import descent_contest
from benchmarks.options import Options


def load(name: str) -> Data:
    if name == "mnist":
        (X, y), (X_test, y_test) = fl.data.load_mnist()
        return Data(X.reshape(-1, 784), y, X_test.reshape(-1, 784), y_test, "MNIST").scaled()
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return hold_out(Data(np.float32(X[order] / 16), y[order], source="scikit-learn's digits"), 360)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.demo", description=__doc__)
    parser.add_argument("data", nargs="?", choices=("digits", "mnist"), default="digits")
    name = parser.parse_args().data
    data = load(name)
    print(fl.info(), end="\n\n")
    print(f"{data.source}: {len(data.y)} images to train on, {len(data.y_test)} to test\n")

    descent = Descent("softmax", 64, 0.2, epochs=5 if name == "mnist" else 100, shuffle=True)
    options = Options(without=("torch", "jax"))
    contest = descent_contest(descent, data.X, data.y, options)
    (result,) = judge(name, contest, options)
    ((weights, intercepts),) = contest.peers[0].call()
    predicted = {
        "fastlin": contest.ours[0].call().predict(data.X_test),
        "NumPy": (data.X_test @ weights + intercepts).argmax(axis=1),
    }
    rows = [
        [
            who,
            report.duration(result.seconds[who] * descent.epochs),
            f"{result.outcomes[who]:.4f}",
            f"{np.mean(labels == data.y_test):.1%}",
        ]
        for who, labels in predicted.items()
    ]
    print(f"Softmax regression, {descent.epochs} epochs of SGD on the same batches of 64:\n")
    print(report.table(["Trainer", "Time", "Loss", "Test accuracy"], rows))
    print(f"\nfastlin ran {result.ratio:.1f} times as fast as a hand-written NumPy loop.\n")

    print("With no settings at all:\n")
    rows = []
    for model in (fl.SoftmaxRegression(), fl.MLPClassifier()):
        start = time.perf_counter()
        model.fit(data.X, data.y)
        spent = report.duration(time.perf_counter() - start)
        rows.append([f"fl.{model}", spent, f"{model.score(data.X_test, data.y_test):.1%}"])
    print(report.table(["Model", "Time", "Test accuracy"], rows))


if __name__ == "__main__":
    main()
