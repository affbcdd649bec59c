import enum
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.metrics import accuracy_score

import fastlin as fl
from models.samples import (
    CLASSIFIERS,
    MODELS,
    features,
    labels,
    numbers,
    problem,
    quick,
    weights_of,
)

X = features()
Y = labels(X)
NAMES = [
    np.array(["cat", "dog", "emu"]),
    np.array(["cat", "dog", "emu"], dtype=object),
    np.array([b"a", b"b", b"c"]),
    np.array([3, 7, 100]),
    np.array([1, 2, 3], dtype=">i4"),
    np.array([-128, 0, 127], dtype=np.int8),
    np.array([-1.0, 0.0, 1.0]),
    np.array([-(2**62), 5, 2**62]),
    np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], dtype=np.uint64),
    np.array(["2020-01", "2021-01", "2022-01"], dtype="M8[M]"),
]


@pytest.mark.parametrize("names", NAMES, ids=str)
def test_labels_of_any_type(names, device, tmp_path):
    plain = quick(fl.LogisticRegression).fit(X, Y, validation_data=(X, Y))
    model = quick(fl.LogisticRegression, device=device)
    model.fit(X, names[Y], validation_data=(X, names[Y]))
    assert_array_equal(model.classes_, names)
    assert_array_equal(model.predict(X), names[plain.predict(X)])
    assert_allclose(model.history_["val_loss"], plain.history_["val_loss"])
    model.save(tmp_path / "model")
    assert_array_equal(fl.load(tmp_path / "model").predict(X), model.predict(X), strict=True)


def test_labels_without_an_order():
    pets = list(enum.Enum("Pet", "CAT DOG EMU"))
    model = quick(fl.LogisticRegression).fit(X, [pets[at] for at in Y])
    expected = quick(fl.LogisticRegression).fit(X, Y).predict(X)
    assert model.predict(X).tolist() == [pets[at] for at in expected]


@pytest.mark.parametrize("holder", [list, tuple])
def test_members_that_are_text_are_their_values(holder):
    pets = list(enum.Enum("Pet", {"CAT": "cat", "COW": "cow", "EMU": "emu"}, type=str))
    y = holder(pets[at] for at in Y)
    model = quick(fl.LogisticRegression).partial_fit(X, y, classes=holder(pets))
    assert model.classes_.tolist() == ["cat", "cow", "emu"]
    assert model.fit(X, y).score(X, y) == quick(fl.LogisticRegression).fit(X, Y).score(X, Y)


def test_rows_that_were_one_hot_by_chance_are_scored_as_multilabel():
    tags = (numbers(X, 3) > 0).astype(int)
    single = tags.sum(axis=1) == 1
    model = fl.LogisticRegression().fit(X[single], tags[single])
    assert model.score(X, tags) == pytest.approx(accuracy_score(tags, model.predict(X)))


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.MLPClassifier])
def test_one_hot_rows_can_be_read_as_multilabel(kind):
    one_hot, model = np.eye(3, dtype=int)[Y], quick(kind, multilabel=True)
    for fitted in (model.partial_fit(X, one_hot), model.fit(X, one_hot)):
        assert_allclose(fitted.predict_proba(X), special.expit(fitted.decision_function(X)))
    with pytest.raises(ValueError, match="multilabel=True"):
        model.fit(X, Y)


@pytest.mark.parametrize("dtype", ["str", "category", "object"])
def test_pandas_labels(dtype):
    y = pytest.importorskip("pandas").Series(NAMES[0][Y], dtype=dtype)
    model = quick(fl.LogisticRegression).fit(X, y)
    assert model.score(X, y) == quick(fl.LogisticRegression).fit(X, Y).score(X, Y)
    y[5] = None
    with pytest.raises(ValueError, match=r"missing value .* row 5"):
        model.fit(X, y)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_two_classes(kind, device):
    model = quick(kind, device=device).fit(X, Y > 0)
    far = np.vstack([X, X[:5] * 1e4])
    margin = model.decision_function(far)
    assert_array_equal(model.predict(far), margin > 0, strict=True)
    assert_allclose(model.predict_proba(far), special.expit(np.c_[-margin, margin]), atol=1e-200)
    assert_allclose(
        model.predict_log_proba(far), special.log_expit(np.c_[-margin, margin]), atol=1e-15
    )
    if kind is not fl.MLPClassifier:
        assert model.coef_.shape == (2 if kind is fl.SoftmaxRegression else 1, X.shape[1])


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_one_hot_rows_are_classes(kind, device):
    one_hot = np.eye(3, dtype=np.float32)[Y]
    model, plain = quick(kind, device=device).fit(X, one_hot), quick(kind).fit(X, Y)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X))
    assert model.score(X, one_hot) == model.score(X, Y) == plain.score(X, Y)
    indices = plain.predict(X)
    expected = indices if kind is fl.SoftmaxRegression else np.eye(3, dtype=np.float32)[indices]
    assert_array_equal(model.predict(X), expected, strict=True)


def test_a_single_column_is_labels():
    model = quick(fl.LogisticRegression).fit(X, Y[:, None])
    assert_array_equal(model.predict(X), quick(fl.LogisticRegression).fit(X, Y).predict(X))


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
def test_multilabel(loss, device):
    tags = (numbers(X, 3) > 0).astype(np.int8)
    model = quick(fl.MLPClassifier, loss=loss, solver=fl.Adam(lr=0.05, epochs=10), device=device)
    model.fit(X, sparse.csr_array(tags), validation_data=(X, tags))
    assert_array_equal(
        model.predict(X), (model.decision_function(X) > 0).view(np.int8), strict=True
    )
    assert model.history_["val_score"][-1] == pytest.approx(model.score(X, tags))
    assert (model.predict(X) == tags).mean() > 0.85
    if loss == "cross_entropy":
        assert_allclose(model.predict_proba(X), special.expit(model.decision_function(X)))
        assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_class_weights_multiply_sample_weights(kind, device):
    weights = np.linspace(0, 2, len(X))
    model = quick(kind, class_weight={"cat": 4, "emu": 0.5}, device=device)
    expected = quick(kind).fit(X, Y, weights * np.array([4, 1, 0.5])[Y])
    assert_allclose(weights_of(model.fit(X, NAMES[0][Y], weights)), weights_of(expected))


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_unit_of_the_weights_does_not_matter(unit, device):
    weights, narrow = np.linspace(0, 2, len(X)), X.astype(np.float32)
    model = quick(fl.SoftmaxRegression, l2=0.1, device=device)
    expected = weights_of(model.fit(narrow, Y, weights))
    assert_allclose(weights_of(model.fit(narrow, Y, weights * unit)), expected, atol=1e-5)


@pytest.mark.parametrize("kind", MODELS)
def test_bad_targets_and_weights_are_named(kind):
    X, y = problem(kind)
    model, spoiled = quick(kind), y.astype(float)
    spoiled[7] = np.inf
    with pytest.raises(ValueError, match="y contains infinity at row 7"):
        model.fit(X, spoiled)
    with pytest.raises(ValueError, match="y contains infinity at row 7, column 1"):
        model.fit(X, np.c_[y, spoiled])
    with pytest.raises(ValueError, match="sample_weight contains infinity at row 7"):
        model.fit(X, y, abs(spoiled))
    with pytest.raises(ValueError, match="sample_weight is negative at row 1"):
        model.fit(X, y, -np.arange(len(X)))
    with pytest.raises(ValueError, match="X has 120 rows, but y has 119"):
        model.fit(X, y[1:])
    with pytest.raises(ValueError, match="sample_weight must hold a number"):
        model.fit(X, y, "balanced")
    with pytest.raises(ValueError, match="sample_weight is negative at row 1"):
        model.fit(X, y).score(X, y, -np.arange(len(X)))


def test_decimal_targets_are_numbers():
    prices = [Decimal(int(cents)) / 100 for cents in X[:, 0] * 100]
    model, expected = fl.LinearRegression(), np.array(prices, dtype=float)
    assert model.fit(X, prices).score(X, prices) == model.fit(X, expected).score(X, expected)


@pytest.mark.parametrize("kind", [fl.LinearRegression, fl.MLPRegressor])
def test_a_target_of_weight_zero_does_not_matter(kind):
    (X, y), weights = problem(kind), np.arange(120) > 0
    model = quick(kind, solver=fl.LBFGS())
    expected = weights_of(model.fit(X, y, weights))
    assert_allclose(weights_of(model.fit(X, np.where(weights, y, 1e12), weights)), expected)


@pytest.mark.parametrize("outputs", [1, 40])
def test_a_fill_value_of_weight_zero_does_not_overflow(outputs, device):
    rng, weights = np.random.default_rng(0), np.arange(120) > 4
    X, y = rng.random((120, 3), np.float32), rng.random((120, outputs), np.float32)
    model = fl.MLPRegressor(solver=fl.Adam(0.01, epochs=3), random_state=0, device=device)
    expected = model.fit(X, y, weights).predict(X)
    y[~weights] = 1e20  # as NumPy fills masked cells
    assert_allclose(model.fit(X, y, weights).predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (fl.LogisticRegression, [0, 0.5, 1], r"continuous \(0.5 at row 1\)"),
        (fl.LogisticRegression, ["a", np.nan, "b"], r"missing value .* row 1"),
        (fl.LogisticRegression, ["a", 1, "b"], "labels must be of one kind"),
        (fl.LogisticRegression, np.ma.masked_equal(["a", "b", "c"], "b"), r"missing .* row 1"),
        (fl.LogisticRegression, np.array(["2020", "NaT", "2021"], "M8[Y]"), "NaT at row 1"),
        (fl.LogisticRegression, np.array([[1], [2, 3], []], object), "MultiLabelBinarizer"),
        (fl.LinearRegression, [1e-200, 2e-200, 4e-200], "y are too small"),
        (fl.LogisticRegression, [4, 4, 4], "1 class"),
        (fl.LogisticRegression, [[0, 1], [1, 2], [0, 0]], "only 0 and 1; row 1"),
        (fl.SoftmaxRegression, [[0, 1], [1, 0], [1, 1]], "sum to 1; row 2"),
        (fl.SoftmaxRegression, [[0, 1], [2, -1], [1, 0]], "sum to 1; row 1"),
        (fl.LinearRegression, ["a", "b", "c"], "must hold numbers"),
        (fl.LinearRegression, np.zeros((3, 2, 2)), "vector or a matrix"),
    ],
)
def test_targets_that_make_no_sense(kind, y, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X[:3], y)


def test_score_is_the_weighted_accuracy():
    model, weights = quick(fl.LogisticRegression).fit(X, Y), np.linspace(0, 2, len(X))
    unseen = np.where(Y == 2, 9, Y)
    expected = accuracy_score(unseen, model.predict(X), sample_weight=weights)
    assert model.score(X, unseen, weights) == pytest.approx(expected)
    with pytest.raises(ValueError, match="but the classes are"):
        model.score(X, Y.astype(str))
    with pytest.raises(ValueError, match="continuous"):
        model.score(X, Y + 0.5)


def test_a_validation_label_must_be_a_class():
    with pytest.raises(ValueError, match="label 3 at row 1"):
        quick(fl.LogisticRegression).fit(X, Y, validation_data=(X[:2], [0, 3]))


@pytest.mark.parametrize("kind", [fl.LinearRegression, fl.LogisticRegression])
def test_columns_of_y_may_be_renamed_but_not_reordered(kind, tmp_path):
    pd = pytest.importorskip("pandas")
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = pd.DataFrame(X[:, :2] + X[:, 2:] > 0, columns=["up", "left"]).astype(int)
    swapped = y[["left", "up"]]
    kind(l2=0.1).fit(X, y).save(tmp_path / "model.safetensors")
    model = fl.load(tmp_path / "model.safetensors")
    assert model.score(X, y.add_prefix("is ")) == model.score(X, y.to_numpy()) == model.score(X, y)
    for call in (
        model.score,
        model.summary,
        model.partial_fit,
        lambda *held: kind().fit(X, y, validation_data=held),
    ):
        with pytest.raises(ValueError, match=r"in the order \['up', 'left'\]"):
            call(X, swapped)
