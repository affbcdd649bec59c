"""Default logistic regression with many classes, on text and on embeddings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlin as fl
from benchmarks.contest import Case, Claim, Contender, Contest, Figure, median_seconds
from benchmarks.datasets import Data, hold_out, labels, local_file
from benchmarks.options import Options


def word_counts(rows: int, words: int, length: int, classes: int) -> Data:
    """Words that follow Zipf's law, among some of the class's own and some that four share."""
    rng = np.random.default_rng(0)
    y = labels(rng, rows, classes)
    texts = np.repeat(np.arange(rows), 3 + rng.poisson(length - 3, rows))
    frequencies = np.arange(1, words + 1) ** -1.1
    drawn = rng.choice(words, len(texts), p=frequencies / frequencies.sum())
    shared = rng.integers(20, words // 3, (classes, 12))[np.arange(classes) // 4]
    topics = np.hstack([shared, rng.integers(20, words, (classes, 8))])
    topical = np.flatnonzero(rng.random(len(texts)) < 5 / length)
    drawn[topical] = topics[y[texts[topical]], rng.integers(20, size=len(topical))]
    return Data(scipy.sparse.csr_matrix((np.ones(len(texts)), (texts, drawn)), (rows, words)), y)


def tfidf(counts: Data) -> Data:
    X, X_test, y, y_test = train_test_split(counts.X, counts.y, random_state=0)
    used, weighting = np.unique(X.indices), TfidfTransformer(sublinear_tf=True)
    X = weighting.fit_transform(X[:, used])
    return Data(X, y, weighting.transform(X_test[:, used]), y_test, counts.source)


def texts(options: Options, *, rows: int, words: int, length: int, classes: int) -> Data:
    return tfidf(word_counts(options.size(rows, 20 * classes), words, length, classes))


def newsgroups(options: Options) -> Data:
    counts, y = (local_file(f"text/20newsgroups-{name}") for name in ("counts.npz", "labels.npy"))
    if not (counts and y) or options.quick:
        return texts(options, rows=18_824, words=160_000, length=250, classes=20)
    return tfidf(Data(scipy.sparse.load_npz(counts).tocsr(), np.load(y), source="20 newsgroups"))


def embeddings(rows: int, columns: int, classes: int, apart: float, unit: bool) -> Data:
    """Classes in families of eight, a variance that falls as 1 / rank, and a common offset."""
    rng, tested = np.random.default_rng(0), rows // 4
    y = labels(rng, rows + tested, classes)
    centres = rng.standard_normal((2, classes, columns), np.float32)
    centres = (centres[0] + centres[1][np.arange(classes) // 8]) * np.float32(apart / 2**0.5)
    X = rng.standard_normal((len(y), columns), np.float32) + centres[y]
    turn = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    X = X @ (turn / np.sqrt(np.arange(1, columns + 1))[:, None]).astype(np.float32)
    X += X.std() / 2 * rng.standard_normal(columns, np.float32)
    return hold_out(Data(X / np.linalg.norm(X, axis=1, keepdims=True) if unit else X, y), tested)


def estimator(name: str, model: Any, data: Data) -> Contender:
    return Contender(
        name, partial(model.fit, data.X, data.y), lambda fit: fit.score(data.X_test, data.y_test)
    )


def liblinear(data: Data) -> list[Contender]:
    """Its dual and its multicore primal solver. The rows are converted off its clock."""
    from liblinear.liblinearutil import problem, train

    rows = problem(data.y, data.X)

    def score(model: Any) -> float:
        classes = np.array(model.get_labels())
        weights = np.ctypeslib.as_array(model.w, (model.get_nr_feature(), len(classes)))
        scores = data.X_test[:, : len(weights)] @ weights
        return float(np.mean(classes[scores.argmax(1)] == data.y_test))

    return [
        Contender(f"LIBLINEAR {solver}", partial(train, rows, f"{solver} -c 10 -q"), score)
        for solver in ("-s 7", f"-s 0 -m {fl.get_num_threads()}")
    ]


def text(options: Options, load: Callable[[Options], Data]) -> Contest:
    data = load(options)
    ours = estimator("fastlin", fl.LogisticRegression(verbose=False), data)
    if options.has("liblinear"):
        peers, claim = liblinear(data), Claim(2, 4)
    else:
        peers, claim = [estimator("scikit-learn", LogisticRegression(C=20), data)], Claim()
    tolerance = 0.05 if options.quick else 0.005
    return Contest([ours], peers, lambda a, b: b - a, tolerance, [claim], data.source)


def probe(options: Options, rows: int, columns: int, classes: int, unit: bool) -> Contest:
    data = embeddings(options.size(rows, 8 * classes), columns, classes, 0.35, unit)
    peer = LogisticRegression(C=20 if unit else 1, max_iter=1000)
    return Contest(
        [estimator("fastlin", fl.LogisticRegression(verbose=False), data)],
        [estimator("scikit-learn", peer if unit else make_pipeline(StandardScaler(), peer), data)],
        lambda a, b: b - a,
        0.05 if options.quick else 0.005,
        [Claim(2)],
    )


def thousand_classes(options: Options, unit: bool) -> list[Figure]:
    """The peers take minutes, so the yardstick is one product of the rows with the weights."""
    data = embeddings(options.size(40_000, 2000), options.size(768, 64), 1000, 0.3, unit)
    model = fl.LogisticRegression(verbose=False)
    seconds = median_seconds(partial(model.fit, data.X, data.y), options)
    weights = np.ascontiguousarray(model.coef_.T, np.float32)
    products = seconds / median_seconds(partial(np.matmul, data.X, weights), options)
    name = f"classes 1000, {'unit' if unit else 'raw'}"
    return [
        Figure(name, products, "NumPy products", "100 or fewer", products <= 100),
        Figure(f"{name}, accuracy", 100 * model.score(data.X_test, data.y_test), "%"),
    ]


def cases(options: Options) -> list[Case]:
    loaders = {
        "20 newsgroups": newsgroups,
        "77 classes, short": partial(texts, rows=13_000, words=3000, length=12, classes=77),
        "6 classes, tall": partial(texts, rows=300_000, words=50_000, length=30, classes=6),
        "300 classes": partial(texts, rows=40_000, words=30_000, length=40, classes=300),
    }
    found = [Case(f"text {name}", partial(text, options, load)) for name, load in loaders.items()]
    for kind, unit in (("raw", False), ("unit", True)):
        found += [
            Case(f"classes {shape[2]}, {kind}", partial(probe, options, *shape, unit))
            for shape in ((10_000, 384, 77), (15_000, 512, 250))
        ]
        found.append(Case(f"classes 1000, {kind}", partial(thousand_classes, options, unit)))
    return found
