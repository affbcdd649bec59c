"""Time to a good model with default settings; the check shows each side's test accuracy."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model, neural_network
from sklearn.exceptions import ConvergenceWarning

import fastlin as fl
from benchmarks import datasets
from benchmarks.contest import Case, Claim, Contender, Contest
from benchmarks.datasets import Data
from benchmarks.options import Options


def fitting(name: str, make: Callable[[], Any], data: Data, place: Any = None) -> Contender:
    small = data.head(1000)
    X, X_small = (place(rows) if place else rows for rows in (data.X, small.X))

    def fit(X: Any, y: np.ndarray) -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return make().fit(X, y)

    def accuracy(model: Any) -> float:
        return float(np.mean(model.predict(data.X_test) == data.y_test))

    return Contender(name, partial(fit, X, data.y), accuracy, partial(fit, X_small, small.y))


def at_same_accuracy(
    ours: Contender, peers: list[Contender], data: Data, claims: list[Claim], options: Options
) -> Contest:
    """We may trail a peer by half a point at most; a quick run has too few rows for that."""
    tolerance = 0.1 if options.quick else 0.005
    return Contest([ours], peers, lambda ours, peer: peer - ours, tolerance, claims, data.source)


class TorchLogisticRegression:
    """scikit-learn's objective and limit on iterations, minimised by `torch.optim.LBFGS`."""

    def fit(self, X: Any, y: np.ndarray) -> "TorchLogisticRegression":
        import torch

        labels = torch.as_tensor(y, device=X.device)
        self.weights = X.new_zeros(X.shape[1], y.max() + 1, requires_grad=True)
        self.intercepts = X.new_zeros(y.max() + 1, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [self.weights, self.intercepts],
            max_iter=100,
            history_size=10,
            tolerance_grad=1e-4,
            line_search_fn="strong_wolfe",
        )

        def objective() -> Any:
            optimizer.zero_grad()
            logits = torch.addmm(self.intercepts, X, self.weights)
            penalty = self.weights.square().sum() / (2 * len(X))
            loss = torch.nn.functional.cross_entropy(logits, labels) + penalty
            loss.backward()
            return loss

        optimizer.step(objective)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (self.weights.new_tensor(X) @ self.weights + self.intercepts).argmax(1).cpu().numpy()


def logistic(options: Options) -> Contest:
    data = datasets.mnist(options).scaled()
    ours = fitting("fastlin", partial(fl.LogisticRegression, verbose=False), data, options.place)
    if options.on_gpu:
        peer = fitting("torch.optim.LBFGS", TorchLogisticRegression, data, options.place)
        return at_same_accuracy(ours, [peer], data, [Claim(3)], options)
    peers = [fitting("scikit-learn", linear_model.LogisticRegression, data)]
    claim = Claim()  # the target is set against the Intel extension
    if options.has("sklearnex"):
        from sklearnex.linear_model import LogisticRegression

        peers.append(fitting("Intel extension", LogisticRegression, data))
        claim = Claim(2, 5)
    return at_same_accuracy(ours, peers, data, [claim], options)


def mlp(options: Options) -> Contest:
    data = datasets.mnist(options).scaled()
    ours = fitting("fastlin", partial(fl.MLPClassifier, random_state=0, verbose=False), data)
    stock = partial(neural_network.MLPClassifier, random_state=0, max_iter=options.size(200, 20))
    return at_same_accuracy(
        ours, [fitting("scikit-learn", stock, data)], data, [Claim(10)], options
    )


def sparse_logistic(options: Options, load: Callable[[], Data]) -> Contest:
    data = load().head(options.size(10**9, 2000))
    ours = fitting("fastlin", partial(fl.LogisticRegression, verbose=False), data)
    peers = [
        fitting(name, partial(linear_model.LogisticRegression, solver=solver), data)
        for name, solver in (("scikit-learn", "lbfgs"), ("liblinear", "liblinear"))
    ]
    return at_same_accuracy(ours, peers, data, [Claim(2)], options)


class Streamed:
    """A model whose `fit` is one pass of `partial_fit`."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def fit(self, X: Any, y: np.ndarray) -> Any:
        model, chunk = self._make(), 1000
        for first in range(0, len(y), chunk):
            model.partial_fit(X[first : first + chunk], y[first : first + chunk], classes=[0, 1])
        return model


def hashed_stream(options: Options) -> Contest:
    data = datasets.sms_spam(hashed=True).head(options.size(10**9, 2000))
    ours = partial(Streamed, partial(fl.LogisticRegression, random_state=0))
    stock = partial(Streamed, partial(linear_model.SGDClassifier, "log_loss", random_state=0))
    peers = [fitting("scikit-learn", stock, data)]
    return at_same_accuracy(fitting("fastlin", ours, data), peers, data, [Claim()], options)


def cases(options: Options) -> list[Case]:
    if not options.on_gpu and not options.has("sklearn"):
        return []
    found = [Case("logistic mnist", partial(logistic, options))]
    if not options.on_gpu:
        found += [
            Case("mlp mnist", partial(mlp, options)),
            Case("logistic a9a", partial(sparse_logistic, options, datasets.a9a)),
            Case("logistic tfidf", partial(sparse_logistic, options, datasets.sms_spam)),
            Case("partial_fit hashed", partial(hashed_stream, options)),
        ]
    return found
