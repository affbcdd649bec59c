"""Checks an installed fastlin: that it has what its build promised, and does the main jobs."""

import argparse
import os
import sys
import tempfile
import time
from importlib import import_module, metadata, util
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import fastlin as fl


def check_files():
    package = Path(fl.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
    assert (package / "py.typed").is_file()
    assert (package / "_core.pyi").is_file()
    strays = [file for file in metadata.files("fastlin") if not file.parts[0].startswith("fastlin")]
    assert not strays, f"installed outside the package: {strays}"


def check_cuda(expected):
    """The module loads with no driver and no GPU."""
    assert bool(util.find_spec("fastlin._cuda")) == expected, f"CUDA was expected: {expected}"
    if expected:
        import_module("fastlin._cuda")


def check_threads():
    """Other threads than this one must do some of a large product's work."""
    assert fl.get_num_threads() > 1, "fastlin would use one thread"
    time.sleep(0.5)  # NumPy's and SciPy's threads spin for a moment after they start

    def seconds_elsewhere():
        return time.process_time() - time.thread_time()

    square, before = np.ones((1000, 1000), np.float32), seconds_elsewhere()
    deadline = time.monotonic() + 60
    while seconds_elsewhere() < before + 0.05:
        assert time.monotonic() < deadline, "no second thread did any work"
        fl.ops.matmul(square, square)


def check_saving(model, X):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        model.save(path)
        for load in (fl.load, fl.load_predictor):
            assert np.array_equal(load(path).predict(X), model.predict(X))


def image_job():
    X, y = load_digits(return_X_y=True)
    for model in (
        fl.SoftmaxRegression(),
        fl.SoftmaxRegression(solver=fl.SGD(lr=0.1, batch_size=32, epochs=20), random_state=0),
        fl.MLPClassifier(random_state=0),
    ):
        accuracy = model.fit(X[::2].astype(np.uint8), y[::2]).score(X[1::2], y[1::2])
        assert accuracy > 0.93, f"{model} scores {accuracy}"
        check_saving(model, X)
    np.testing.assert_allclose(fl.ops.matmul(X.T, X), X.T @ X)


def table_job(rows=2000):
    """The label depends on text, on a date and on a number with gaps."""
    rng = np.random.default_rng(0)
    plan, days, spent = rng.choice(["free", "pro"], rows), *rng.integers(1000, size=(2, rows))
    y = np.where(days + spent + 500 * (plan == "pro") > 1250, "stays", "leaves")
    X = pd.DataFrame({"plan": plan, "joined": pd.to_datetime(days, unit="D"), "spent": spent * 1.0})
    X.loc[::20, "spent"] = None
    for model in (fl.LogisticRegression(), fl.TabularClassifier(random_state=0)):
        accuracy = model.fit(X[:1500], y[:1500]).score(X[1500:], y[1500:])
        assert accuracy > 0.93, f"{model} scores {accuracy}"
        check_saving(model, X)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--openmp", choices=("yes", "no"))
parser.add_argument("--cuda", choices=("yes", "no"))
parser.add_argument("--threads", action="store_true", help="require several, if there are cores")
expected = parser.parse_args()

check_files()
print(fl.info())
if expected.openmp:
    assert fl.info()["openmp"] == (expected.openmp == "yes")
if expected.cuda:
    check_cuda(expected.cuda == "yes")
if expected.threads and os.cpu_count() > 1:
    check_threads()
image_job()
table_job()
print("the installed fastlin trains on images and a table, predicts, saves and loads")
