"""`load_predictor`, and files that hold only what prediction needs."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastlin as fl
from models.samples import MODELS, features, labels, numbers, outputs, problem, quick
from tables.people import held_by, people

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same_answers(predictor, model, X, **offset):
    for name in (*METHODS, "classes_"):
        assert hasattr(predictor, name) == hasattr(model, name)
    for name in METHODS:
        if hasattr(model, name):
            answers = (getattr(each, name)(X, **offset) for each in (predictor, model))
            assert_array_equal(*answers, strict=True)
    assert_array_equal(getattr(predictor, "classes_", 0), getattr(model, "classes_", 0))


@pytest.mark.parametrize("resumable", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_a_predictor_answers_as_its_model(kind, resumable, path):
    X, y = problem(kind)
    table, _ = people(len(X))
    for given in (X, np.float32(X), scipy.sparse.csr_array(X), table):
        model = quick(kind).fit(given, y)
        model.save(path, resumable=resumable)
        assert_same_answers(fl.load_predictor(path), model, given)


@pytest.mark.parametrize("kind", [fl.TabularClassifier, fl.TabularRegressor])
def test_an_ensemble(kind, path):
    X, y = people()
    model = kind(members=2, solver=fl.Adam(epochs=1)).fit(X, y.round().clip(-1, 1))
    model.save(path, resumable=False)
    assert_same_answers(fl.load_predictor(path), model, X)
    weights = 2 * ((len(model.term_names_) + 128 + 3) * 128)
    assert bytes_after_header(path) < 1.2 * 4 * weights


def test_a_predictor_without_probabilities_and_one_from_0_1_0(path):
    X = features()
    model = quick(fl.MLPClassifier, loss="squared_error").fit(X, labels(X))
    model.save(path)
    assert_same_answers(fl.load_predictor(path), model, X)
    old = Path(__file__).parent.parent / "models/version-1/logistic.safetensors"
    model = fl.load(old)
    assert_same_answers(fl.load_predictor(old), model, features(columns=model.n_features_in_))


def test_a_predictor_checks_its_input(path):
    X, y = people()
    model = fl.LinearRegression(loss="poisson").fit(X, abs(y), offset=y / 9)
    model.save(path, resumable=False)
    predictor = fl.load_predictor(path)
    assert_same_answers(predictor, model, X, offset=0)
    with pytest.raises(ValueError, match="needs one for these rows"):
        predictor.predict(X)
    with pytest.raises(ValueError, match="same order"):
        predictor.predict(X[X.columns[::-1]], offset=0)
    path.write_bytes(path.read_bytes()[:-8] + b"damaged!")
    with pytest.raises(ValueError, match="checksum"):
        fl.load_predictor(path)


LIGHT = """
import pickle, sys
import numpy as np
import fastlin as fl

predictor = fl.load_predictor("array.safetensors")
for X in (np.ones((2, 5)), [[1, 2, 3, 4, 5]]):
    predictor.predict(X), predictor.predict_proba(X), predictor.decision_function(X)
assert not {"pandas", "narwhals"} & set(sys.modules)
predictor = fl.load_predictor("table.safetensors")
for X in pickle.load(open("tables.pickle", "rb")):
    predictor.predict(X), predictor.predict_proba(X[:1])
assert not {"sklearn", "scipy"} & set(sys.modules)
"""


def test_neither_scikit_learn_nor_scipy_is_imported(tmp_path):
    X, y = people()
    fl.LogisticRegression(bins=4).fit(X, y > 0).save(tmp_path / "table.safetensors")
    fl.SoftmaxRegression().fit(*problem(fl.SoftmaxRegression)).save(tmp_path / "array.safetensors")
    tables = [held_by(library, X) for library in ("pandas", "polars", "pyarrow")]
    (tmp_path / "tables.pickle").write_bytes(pickle.dumps(tables))
    subprocess.run([sys.executable, "-c", LIGHT], cwd=tmp_path, check=True)


def bytes_after_header(path):
    content = path.read_bytes()
    return len(content) - 8 - int.from_bytes(content[:8], "little")


def test_a_million_sparse_columns_take_only_their_weights(path):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array(
        (200, 10**6), density=2e-5, dtype=np.float32, random_state=rng
    ).tocsr()
    model = fl.LogisticRegression().fit(X, rng.random(200) < 0.5)
    model.save(path, resumable=False)
    assert path.stat().st_size < 1.01 * 4 * 10**6
    assert_same_answers(fl.load_predictor(path), model, X)


@pytest.mark.parametrize("centre", [0, 1e4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.LinearRegression, fl.MLPRegressor])
def test_wide_dense_rows_take_only_their_weights(kind, dtype, centre, path):
    X = features(columns=400)
    y = labels(X, 2) if kind is fl.LogisticRegression else 1e3 + numbers(X)
    X = (X + centre * np.linspace(-1, 1, 400)).astype(dtype)
    settings = {"hidden_layer_sizes": (40,)} if kind is fl.MLPRegressor else {}
    model = quick(kind, solver=fl.Adam(epochs=2), **settings).fit(X, y)
    model.save(path, resumable=False)
    count = sum(weights.size for weights in getattr(model, "coefs_", None) or [model.coef_])
    assert bytes_after_header(path) < 1.2 * count * X.itemsize
    expected = outputs(model, X)
    rounding = (16 * np.finfo(dtype).eps + 1e-10) * abs(expected).max()
    assert_allclose(outputs(fl.load(path), X), expected, rtol=0, atol=rounding)


def test_a_slim_model_cannot_resume_but_can_start_a_fit(path):
    X, y = people()
    model = fl.LogisticRegression(solver=fl.Adam(epochs=2)).fit(X, y > 0)
    model.save(path, resumable=False)
    slim = fl.load(path)
    assert not any(map(len, slim.history_.values()))
    assert_allclose(slim.coef_, model.coef_)
    with pytest.raises(ValueError, match="resumable=False"):
        slim.partial_fit(X, y > 0)
    with pytest.raises(ValueError, match="resumable=False"):
        slim.summary(X, y > 0)
    with pytest.raises(AttributeError, match="resumable=False"):
        _ = slim.feature_importances_
    slim.set_params(solver=None, warm_start=True).fit(X, y > 0)
    cold = fl.LogisticRegression().fit(X, y > 0)
    assert_allclose(slim.predict_proba(X), cold.predict_proba(X), atol=2e-3)
    slim.partial_fit(X, y > 0)
