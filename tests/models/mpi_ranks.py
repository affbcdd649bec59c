"""The program that each rank of test_mpi.py runs. A failed assertion aborts them all."""

import warnings

import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

import fastlin as fl
from fastlin import _core
from models.samples import features, labels, numbers, outputs, quick, weights_of

warnings.simplefilter("error")
comm = MPI.COMM_WORLD
last = comm.rank == comm.size - 1

X = features(rows=150)
X = X[np.argsort(labels(X), kind="stable")]
Y = np.repeat([0, 1, 2], np.bincount(labels(features(rows=150))))
WEIGHTS = np.random.default_rng(0).uniform(0, 2, len(X))
# Uneven shards, of which the first lacks a class and with three ranks the second is empty.
SHARDS = np.split(np.arange(len(X)), [37] * (comm.size - 1))
mine = SHARDS[comm.rank]


def fit_together(model, X, y, **options):
    model = clone(model).fit(X[mine], y[mine], WEIGHTS[mine], comm=comm, **options)
    for weights in comm.allgather(weights_of(model)):
        assert_array_equal(weights, weights_of(model))
    return model


def full_batch_solvers_match_one_process():
    names, tight = np.array(["cat", "dog", "emu"]), fl.LBFGS(tol=1e-8)
    for model, rows, y in [
        (fl.LogisticRegression(solver=tight, class_weight="balanced"), X, names[Y]),
        (fl.SoftmaxRegression(solver=tight, l1=0.02), sparse.csr_array(X * (X > 0)), Y * 5),
        (fl.LogisticRegression(solver=tight), X, np.c_[Y == 0, Y == 1, X[:, 0] > 99]),
        (fl.LinearRegression(l2=0.1), X, numbers(X, 2) + 9),
    ]:
        together = fit_together(model, rows, y, validation_data=(rows[mine], y[mine]))
        model.fit(rows, y, WEIGHTS, validation_data=(rows, y))
        assert_allclose(together.coef_, model.coef_, atol=1e-6)
        for curve in ("loss", "val_loss", "val_score"):
            assert together.history_[curve][-1] == pytest.approx(model.history_[curve][-1])


def ranks_agree_on_levels_and_bins():
    import pandas as pd

    table = pd.DataFrame({"x": X[:, 0], "pet": np.array(["cat", "dog", "emu"])[Y], "late": X[:, 1]})
    table.loc[:60, "late"] = None  # the first shard has only gaps there, and only cats
    shard, y = table.iloc[mine], numbers(X) + Y
    shard = shard.astype({"pet": "category"}) if last else shard
    for model in (fl.LinearRegression(l2=0.01), fl.LinearRegression(l2=0.01, bins=4)):
        options = {"validation_data": (shard, y[mine]), "comm": comm}
        together = clone(model).fit(shard, y[mine], WEIGHTS[mine], **options)
        assert_array_equal(together.term_names_, model.fit(table, y, WEIGHTS).term_names_)
        assert_allclose(together.predict(table), model.predict(table), atol=1e-9)
    with pytest.raises(ValueError, match="'x' of X holds numbers in one part"):
        model.fit(shard.assign(x="text") if last else shard, y[mine], comm=comm)


def paths_and_folds_match_one_process():
    folds, tight = np.arange(len(X)) % 3, fl.LBFGS(tol=1e-7)
    for model, y in [(fl.LogisticRegression(solver=tight), Y), (fl.LinearRegression(), numbers(X))]:
        together = fl.path(model, X[mine], y[mine], WEIGHTS[mine], values=[0.1, 0.01], comm=comm)
        alone = fl.path(model, X, y, WEIGHTS, values=[0.1, 0.01])
        assert_allclose(together.coefs_, alone.coefs_, atol=1e-4)
        own = [
            (np.flatnonzero(folds[mine] != k), np.flatnonzero(folds[mine] == k)) for k in range(3)
        ]
        together = fit_together(model.set_params(l2="cv", cv=own), X, y)
        alone = model.set_params(cv=PredefinedSplit(folds)).fit(X, y, WEIGHTS)
        assert_allclose(together.cv_results_["mean_loss"], alone.cv_results_["mean_loss"], 1e-4)
    assert fit_together(fl.LinearRegression(l1="cv", cv=2), X, numbers(X)).l1_ > 0


def sgd_takes_the_global_batches():
    solver = fl.SGD(lr=0.1, momentum=0.9, batch_size=16, epochs=2)
    model = fl.SoftmaxRegression(
        solver=solver, l2=0.01, standardize=False, random_state=comm.rank + 5
    )
    model = fit_together(model, X, Y)

    Z, shares = np.c_[X, np.ones(len(X))], WEIGHTS / WEIGHTS.mean()
    W, velocity, losses = np.zeros((6, 3)), 0, []
    for epoch in range(2):
        orders = [
            shard[_core.shuffled_rows(len(shard), seed=5, epoch=epoch, rank=rank)]
            for rank, shard in enumerate(SHARDS)
        ]
        for start in range(0, max(map(len, SHARDS)), 16):
            rows = np.concatenate([order[start : start + 16] for order in orders])
            p, one_hot = special.softmax(Z[rows] @ W, axis=1), np.eye(3)[Y[rows]]
            losses.append(np.mean(-np.log((p * one_hot).sum(axis=1)) * shares[rows]))
            gradient = Z[rows].T @ ((p - one_hot) * shares[rows, None]) / len(rows)
            gradient[:-1] += 0.01 * W[:-1]
            velocity = 0.9 * velocity + gradient
            W -= 0.1 * velocity
    assert_allclose(np.vstack([model.coef_.T, model.intercept_]), W, atol=1e-12)
    assert_allclose(model.history_["step_loss"], losses)


def untuned_stochastic_solvers_learn():
    y = numbers(X, noise=0)
    for solver in (fl.SGD(epochs=15), fl.Adam(epochs=15, patience=10)):
        model = fl.MLPRegressor(solver=solver, dropout=0.1, random_state=comm.rank)
        assert fit_together(model, X, y).score(X, y) > 0.95


def ensembles_learn_from_every_shard():
    model = fl.TabularClassifier(members=2, hidden_layer_sizes=32, random_state=comm.rank)
    each = model.fit(X[mine], Y[mine], WEIGHTS[mine], comm=comm).predict_members(X)
    for others in comm.allgather(each):
        assert_array_equal(others, each)
    assert model.score(X, Y) > fl.LogisticRegression().fit(X, Y, WEIGHTS).score(X, Y) - 0.05


def ranks_may_differ_in_type_validation_and_callback():
    rows = X.astype(np.float32)
    model = quick(fl.MLPRegressor)
    options = {"validation_data": (X, numbers(X)), "callback": lambda m: m.n_iter_ == 2}
    model = fit_together(model, rows if last else X, numbers(X), **(options if last else {}))
    assert model.n_iter_ == 2
    assert model.history_["val_score"][-1] == pytest.approx(model.score(X, numbers(X)))
    assert outputs(model, X).dtype == np.float64


def bad_input_on_one_rank_raises_on_all():
    spoiled, broken = X[mine], sparse.csr_array(X[mine])
    if last:
        spoiled[4, 2], broken.indices[0] = np.nan, 99

    def fail(model):
        raise KeyError("lost")

    for solver in (fl.LBFGS(), fl.SGD(lr=0.1, epochs=2)):
        for settings, arguments, message in [
            ({}, {"X": spoiled}, "NaN at row 4, column 2"),
            ({}, {"X": broken}, "ind"),
            ({}, {"X": X[mine, 1:]}, "rows of shape"),
            ({}, {"y": Y[:3]}, "y has 3"),
            ({}, {"y": Y[mine].astype(str)}, "numeric labels"),
            ({}, {"sample_weight": -1}, "negative"),
            ({}, {"validation_data": (spoiled, Y[mine])}, "validation X contains NaN"),
            ({}, {"callback": fail}, "lost"),
            ({"l2": -1}, {}, "l2 must be"),
            ({"warm_start": True}, {}, "settings differ"),
            ({"device": "cuda:99"}, {}, "(?i)cuda"),
        ]:
            model = fl.SoftmaxRegression(
                solver=solver, standardize=False, **(settings if last else {})
            )
            with pytest.raises((ValueError, KeyError, RuntimeError), match=message):
                model.fit(**{"X": X[mine], "y": Y[mine]} | (arguments if last else {}), comm=comm)
    with pytest.raises(fl.DivergenceError):
        fit_together(quick(fl.LinearRegression, solver=fl.SGD(lr=1e6, epochs=9)), X, numbers(X))


if __name__ == "__main__":
    full_batch_solvers_match_one_process()
    ranks_agree_on_levels_and_bins()
    paths_and_folds_match_one_process()
    sgd_takes_the_global_batches()
    untuned_stochastic_solvers_learn()
    ensembles_learn_from_every_shard()
    ranks_may_differ_in_type_validation_and_callback()
    bad_input_on_one_rank_raises_on_all()
    print(f"rank {comm.rank} passed")
