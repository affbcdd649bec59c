import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

import fastlin as fl
from fastlin import _core
from native_problem import using_threads
from tables.people import held_by, people

CLASSIFIER, REGRESSOR = fl.TabularClassifier, fl.TabularRegressor


def small(kind, epochs=3, **settings):
    defaults = {"members": 3, "hidden_layer_sizes": (16, 8), "random_state": 0}
    return kind(**defaults | {"solver": fl.Adam(0.01, epochs=epochs)} | settings)


def test_a_basis_is_descent_on_its_coefficients(device):
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((40, 7), density=0.4, rng=rng).tocsr(), rng.normal(size=(40, 1))
    B, C = sparse.random_array((7, 9), density=0.3, rng=rng).tocsr(), rng.normal(size=(9, 4))
    rest = rng.normal(size=4 + 5)
    place = {"float64": True, "device": -1 if device == "cpu" else 0}

    def parts(A):
        return A.data, A.indices, A.indptr, A.shape[1]

    def trained(rows, first, basis):
        network = _core.Network((rows.shape[1], 4, 1), loss="squared_error", **place)
        network.write(np.append(first, rest))
        options = {"basis": _core.Basis(network, parts(B), parts(B.T.tocsr()), C)} if basis else {}
        data, tuning = _core.Dataset(parts(rows), values=y, **place), [(0.05, 0, 0.01, 0.02)]
        _core.Trainer(
            network, data, method="adam", batch_size=16, tuning=tuning, weight_decay=0.1, **options
        ).run(3)
        return np.split(network.read(), [first.size])

    (weights, others), (coefficients, expected) = (
        trained(X, np.zeros((7, 4)), basis=True),
        trained(X @ B, C, basis=False),
    )
    assert_allclose(weights.reshape(7, 4), B @ coefficients.reshape(9, 4), atol=1e-9)
    assert_allclose(others, expected, atol=1e-9)


def test_a_member_is_an_mlp_on_interpolated_knots():
    X, y = make_friedman1(200, 5, random_state=0)
    model = small(REGRESSOR, bins=4).fit(X, y)
    knots = np.quantile(X, np.linspace(0, 1, 5), axis=0, method="inverted_cdf").T
    new = np.vstack([X[:20] * 1.3 - 0.1, np.full((1, 5), 1e300)])
    terms = [np.interp(x, k, row) for x, k in zip(new.T, knots, strict=True) for row in np.eye(5)]
    for member, predicted in zip(
        model._predictor().members, model.predict_members(new), strict=True
    ):
        (W, b), *later = member.layers()
        outputs = np.transpose(terms) @ W + b
        for W, b in later:
            outputs = np.maximum(outputs, 0) @ W + b
        assert_allclose(predicted, outputs[:, 0], rtol=1e-5)


@pytest.mark.parametrize("form", ["two", "three", "one_hot", "multilabel"])
def test_probabilities_are_the_members_mean(form, device):
    X, score = people(150)
    three = np.digitize(score, [-2, 2])
    y = {
        "two": np.where(score > 0, "yes", "no"),
        "three": three,
        "one_hot": np.eye(3, dtype=int)[three],
        "multilabel": np.c_[score > 0, X["owner"]],
    }[form]
    model = small(CLASSIFIER, epochs=2, members=2, device=device).fit(X, y)
    each, mean = model.predict_members(X), model.predict_proba(X)
    assert each.shape == (2, 150, len(model.classes_))
    assert abs(each[0] - each[1]).max() > 0.01
    assert_allclose(mean, each.mean(axis=0), atol=1e-6)
    assert_allclose(np.exp(model.predict_log_proba(X)), mean, atol=1e-6)
    decision, predicted = model.decision_function(X), model.predict(X)
    if form == "multilabel":
        assert_allclose(special.expit(decision), mean, atol=1e-6)
        assert_array_equal(predicted, mean > 0.5)
    elif form == "two":
        assert_allclose(special.expit(decision), mean[:, 1], atol=1e-6)
        assert_array_equal(predicted, model.classes_[mean.argmax(axis=1)])
    else:
        assert_allclose(special.softmax(decision, axis=1), mean, atol=1e-6)
        assert_array_equal(predicted if form == "three" else predicted.argmax(1), mean.argmax(1))


@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
)
def test_every_loss_finds_its_target(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.uniform(-1, 1, (1500, 2)), rng.uniform(1, 3, 1500)
    mean = 50 * np.exp(np.sin(3 * X[:, 0]) * X[:, 1])
    offset = np.log(exposure) if loss in ("poisson", "gamma", "tweedie") else None
    mean = mean if offset is None else mean * exposure
    y = mean * rng.uniform(0.9, 1.1, 1500)
    model = REGRESSOR(loss=loss, quantile=0.9, members=2, hidden_layer_sizes=32, random_state=0)
    predicted = model.fit(X, y, offset=offset).predict(X, offset=offset)
    assert_allclose(predicted, model.predict_members(X, offset=offset).mean(axis=0), rtol=1e-5)
    assert np.median(abs(predicted / (mean * (1.08 if loss == "quantile" else 1)) - 1)) < 0.03


def test_the_defaults_beat_boosted_trees_on_small_tables():
    X, X_test, y, y_test = train_test_split(
        *make_friedman1(1000, noise=1, random_state=0), random_state=0
    )
    ours, trees = (
        mean_squared_error(y_test, kind(random_state=0).fit(X, y).predict(X_test))
        for kind in (REGRESSOR, HistGradientBoostingRegressor)
    )
    assert ours < trees
    X, y = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, train_size=100, random_state=0)
    ours, trees = (
        log_loss(y_test, kind(random_state=0).fit(X, y).predict_proba(X_test))
        for kind in (CLASSIFIER, HistGradientBoostingClassifier)
    )
    assert ours < trees


def test_probabilities_are_calibrated_and_noise_ends_the_fit_early():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 8))
    truth = special.expit(X[:, 0] - abs(X[:, 1]))
    y = rng.random(4000) < truth
    model = CLASSIFIER(random_state=0).fit(X[:2000], y[:2000])
    predicted = model.predict_proba(X[2000:])[:, 1]
    for group in np.split(predicted.argsort(), 5):
        assert predicted[group].mean() == pytest.approx(truth[2000:][group].mean(), abs=0.04)
    assert model.n_iter_ <= 36
    assert len(model.history_["val_loss"]) == model.n_iter_


def test_units_do_not_matter_and_extreme_values_stay_in_range():
    X, y = make_friedman1(300, 5, random_state=0)
    model = small(REGRESSOR).fit(X, y)
    moved = small(REGRESSOR).fit(X * 1e-3 + 1e3, y * 1e6 + 1e12)
    assert_allclose((moved.predict(X * 1e-3 + 1e3) - 1e12) / 1e6, model.predict(X), atol=0.02)
    far, edge = X.copy(), X.copy()
    far[:, 3], edge[:, 3] = -1e30, X[:, 3].min()
    assert_array_equal(model.predict(far), model.predict(edge))


def test_a_column_of_mostly_one_value_keeps_its_bins():
    x = np.append(np.zeros(950), np.arange(1, 51))[:, None]
    assert len(small(REGRESSOR, bins=10).fit(x, x[:, 0]).term_names_) >= 10


def test_far_more_columns_than_rows():
    rng = np.random.default_rng(0)
    y = np.arange(160) % 2
    X = rng.normal(size=(160, 1000)) + np.outer(y, np.arange(1000) < 100)
    model = CLASSIFIER(members=1, hidden_layer_sizes=32, random_state=0).fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) > 0.9


def test_weights_count():
    X, y = np.tile([[0.0], [1.0], [2.0]], (200, 1)), np.arange(600) % 2
    model = small(CLASSIFIER, solver=fl.Adam(epochs=20), dropout=0.0)
    assert_allclose(model.fit(X, y, 1 + 3 * y).predict_proba(X)[:, 1], 0.8, atol=0.05)
    assert_allclose(
        model.set_params(class_weight={0: 4}).fit(X, y).predict_proba(X)[:, 1], 0.2, atol=0.05
    )


def test_each_member_keeps_its_best_epoch_on_the_validation_data():
    (X, y), (X_val, y_val), seen = people(100), people(100, seed=1), []

    def watch(model):
        seen.append(np.square(model.predict_members(X_val) - y_val).mean(axis=1))
        return model.n_iter_ == 12

    model = small(REGRESSOR, solver=fl.Adam(0.1, epochs=30), members=1)
    model.fit(X, y, validation_data=(X_val, y_val), callback=watch)
    losses = model.history_["val_loss"]
    assert model.n_iter_ == len(model.history_["val_score"]) == 12
    assert (np.diff(losses) > 0).any()
    assert_allclose(np.ravel(seen), np.minimum.accumulate(losses), rtol=1e-4)


@pytest.mark.parametrize("judged_by", ["own rows", "validation_data", "nothing"])
def test_the_seed_settles_each_member_whatever_the_threads(judged_by):
    X, y = people()
    given = {"validation_data": (X, y)} if judged_by == "validation_data" else {}
    if judged_by == "nothing":  # too few rows to spare any
        X, y = X.select_dtypes("number")[:15], y[:15]

    def predictions(members):
        model = small(REGRESSOR, epochs=30, dropout=0.1, members=members)
        return model.fit(X, y, **given).predict_members(X)

    with using_threads(1):
        alone = predictions(3)
    with using_threads(2):
        assert_allclose(predictions(5)[:3], alone, atol=1e-5)


def test_a_wild_cell_does_not_flatten_its_neighbours():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 2))
    y = 2 * X[:, 0] + X[:, 1] ** 2 + 0.2 * rng.normal(size=len(X))
    X[0, 0], X[1, 1] = 1e9, -1e9
    assert REGRESSOR(random_state=0).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.97


def test_saving_and_other_libraries(tmp_path):
    X, y = people()
    model = small(CLASSIFIER).fit(X, y > 0)
    X.loc[0, "town"] = "a new one"
    expected = model.predict_members(X)
    model.save(tmp_path / "model")
    for again in (
        fl.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert type(again) is CLASSIFIER
        assert_array_equal(again.predict_members(X), expected)
    model.save(tmp_path / "slim", resumable=False)
    assert_array_equal(
        fl.load_predictor(tmp_path / "slim").predict_proba(X), model.predict_proba(X)
    )
    assert_allclose(model.predict_members(held_by("pyarrow", X)), expected, atol=1e-6)
    assert_allclose(model.predict_members(X[1:2]), expected[:, 1:2], atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"bins": None},
        {"bins": 1},
        {"hidden_layer_sizes": ()},
        {"activation": "tanh", "fit_intercept": False},
        {"loss": "squared_error"},
        {"solver": fl.SGD(0.02, momentum=0.9, epochs=20)},
        {"solver": fl.Adam(patience=3)},
    ],
)
def test_the_mlps_settings_apply(settings):
    X, y = people(600)
    assert small(CLASSIFIER, epochs=20, members=1, **settings).fit(X, y > 0).score(X, y > 0) > 0.85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": 0}, "members must be"),
        ({"solver": fl.LBFGS()}, "solver must be"),
        ({"solver": fl.SGD()}, "must be a number"),
        ({"standardize": False}, "scales each column itself"),
        ({"warm_start": True}, "warm_start must be False"),
    ],
)
def test_settings_that_make_no_sense(settings, message):
    with pytest.raises(ValueError, match=message):
        REGRESSOR(**settings).fit(*people(30))
    assert not hasattr(REGRESSOR(), "partial_fit")


def test_divergence_is_an_error():
    with pytest.raises(fl.DivergenceError, match="Lower lr"):
        small(REGRESSOR, solver=fl.SGD(1e4, epochs=5)).fit(*people())
