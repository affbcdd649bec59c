"""Real data where FASTLIN_DATA has it, and otherwise seeded data of the same shape."""

import csv
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import fastlin as fl
from benchmarks.options import Options


@dataclass(frozen=True)
class Data:
    X: Any
    y: np.ndarray
    X_test: Any = None
    y_test: np.ndarray | None = None
    source: str = "synthetic"

    def head(self, rows: int) -> "Data":
        return replace(self, X=self.X[:rows], y=self.y[:rows])

    def scaled(self) -> "Data":
        """Pixels as float32 from 0 to 1."""
        return replace(self, X=self.X / np.float32(255), X_test=self.X_test / np.float32(255))


def labels(rng: np.random.Generator, rows: int, classes: int) -> np.ndarray:
    """Balanced, so that every class is there once there are as many rows."""
    return rng.permutation(np.arange(rows) % classes)


def blobs(rows: int, columns: int, classes: int, seed: int = 0) -> Data:
    """Overlapping Gaussian classes, in float32."""
    rng = np.random.default_rng(seed)
    y = labels(rng, rows, classes)
    X = rng.standard_normal((rows, columns), np.float32)
    X += (rng.standard_normal((classes, columns), np.float32) / columns**0.5)[y]
    return Data(X, y)


def linear_targets(X: Any, outputs: int, seed: int = 0) -> np.ndarray:
    """Noisy linear functions of the rows, in float32; 1-D for one output."""
    rng = np.random.default_rng(seed)
    y = X @ (rng.standard_normal((X.shape[1], outputs), np.float32) / X.shape[1] ** 0.5)
    y = (y + 0.5 * rng.standard_normal(y.shape, np.float32)).astype(np.float32)
    return y[:, 0] if outputs == 1 else y


def sparse_rows(rows: int, columns: int, per_row: int, classes: int, seed: int = 0) -> Data:
    """Rows of about unit length, with each class favouring some columns, as words do."""
    rng = np.random.default_rng(seed)
    y = labels(rng, rows, classes)
    indices = (rng.random((rows, per_row)) ** 3 * columns).astype(np.int32)
    indices = (indices + y[:, None] * (rng.random(indices.shape) < 0.3)) % columns
    values = np.full(indices.size, per_row**-0.5, np.float32)
    offsets = np.arange(rows + 1, dtype=np.int32) * per_row
    X = scipy.sparse.csr_matrix((values, indices.ravel(), offsets), (rows, columns))
    X.sum_duplicates()
    return Data(X, y)


def hold_out(data: Data, rows: int) -> Data:
    return Data(data.X[:-rows], data.y[:-rows], data.X[-rows:], data.y[-rows:], data.source)


def _images(loader: Any, title: str, rows: int, pixels: int, options: Options) -> Data:
    kept, tested = options.size(rows, 1000), options.size(10_000, 500)
    try:
        (X, y), (X_test, y_test) = loader(download=False)
    except FileNotFoundError:
        rng = np.random.default_rng(0)
        y = labels(rng, kept + tested, 10)
        noise = rng.integers(256, size=(len(y), pixels), dtype=np.uint8)
        ink = rng.integers(25, 75, (10, pixels), dtype=np.uint8)
        return hold_out(Data(~noise * (noise < ink[y]), y), tested)
    X, X_test = X.reshape(-1, pixels), X_test.reshape(-1, pixels)
    return Data(X[:kept], y[:kept], X_test[:tested], y_test[:tested], title)


@cache
def mnist(options: Options) -> Data:
    return _images(fl.data.load_mnist, "MNIST", 60_000, 784, options)


def cifar10(options: Options) -> Data:
    return _images(fl.data.load_cifar10, "CIFAR-10", 50_000, 3072, options)


def housing(options: Options) -> Data:
    """As many rows as the usual training split has, with standardised columns."""
    rows = options.size(12_384, 1000)
    try:
        X, y = fl.data.load_california_housing(download=False)
    except FileNotFoundError:
        X = blobs(rows, 8, 1).X
        return Data(X, linear_targets(X, 1))
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    X = (X[chosen] - X.mean(axis=0)) / X.std(axis=0)
    return Data(X.astype(np.float32), y[chosen].astype(np.float32), source="California housing")


def local_file(name: str) -> Path | None:
    path = Path(os.environ.get("FASTLIN_DATA", ""), name)
    return path if path.is_file() else None


def a9a() -> Data:
    from sklearn.datasets import load_svmlight_files

    paths = [local_file("libsvm/a9a"), local_file("libsvm/a9a.t")]
    if not all(paths):
        return hold_out(sparse_rows(32_561 + 16_281, 123, 14, 2), 16_281)
    X, y, X_test, y_test = load_svmlight_files(paths)
    # Rebuilt to get 32-bit indices, the only ones that liblinear takes.
    X, X_test = (
        scipy.sparse.csr_matrix((A.data, A.indices, A.indptr), A.shape) for A in (X, X_test)
    )
    return Data(X, y, X_test, y_test, "a9a")


def sms_spam(hashed: bool = False) -> Data:
    """TF-IDF of words and pairs of words, or counts of words hashed into 2²⁰ columns."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer

    path = local_file("tabular/SMSSpamCollection")
    if path is None:
        return hold_out(sparse_rows(5574, 50_000, 26, 2), 1400)
    with path.open(encoding="utf-8") as file:
        kinds, texts = zip(*csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE), strict=True)
    vectorizer = HashingVectorizer(norm=None) if hashed else TfidfVectorizer(ngram_range=(1, 2))
    X = vectorizer.fit_transform(texts)
    return hold_out(Data(X, np.equal(kinds, "spam").astype(int), source="SMS spam"), 1400)
