"""ONNX Runtime must give a model's own answers from the graph alone."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlin as fl
from models.samples import MODELS, data_file, features, labels, numbers, problem, quick
from tables.people import people

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.filterwarnings("ignore:Column .* of X")

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}


def cells(column, dtype):
    """A frame's column in the form that the manual asks for."""
    if dtype is object:
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)[:, None]
    if column.dtype.kind == "M":
        column = column - pd.Timestamp("1970", tz=column.dt.tz and "UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    return column.astype("Float64").to_numpy(dtype, na_value=np.nan)[:, None]


def run(model, X, offset=None):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(graph.SerializeToString(), options)
    types = {given.name: TYPES[given.type] for given in session.get_inputs()}
    if isinstance(X, pd.DataFrame):
        feeds = {str(name): cells(X[name], types.pop(str(name))) for name in X}
    else:
        feeds = {"X": X.astype(types.pop("X"))}
    if offset is not None:
        [(name, dtype)] = types.items()
        feeds[name] = offset.astype(dtype).reshape(len(X), -1)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def check(model, X, **offset):
    answers, expected = run(model, X, **offset), model.predict(X, **offset)
    narrow = hasattr(model, "members")  # an ensemble computes in float32, whatever its graph does
    if not hasattr(model, "classes_"):
        [prediction] = answers.values()
        assert prediction.shape == expected.shape
        assert narrow or prediction.dtype == expected.dtype
        rounding = 1e-5 if narrow or expected.dtype == np.float32 else 1e-9
        assert_allclose(prediction, expected, rtol=0, atol=rounding * 4 * expected.std())
        return answers
    label, scores = answers.values()
    assert_array_equal(label, expected)
    assert label.shape == expected.shape
    if hasattr(model, "predict_proba"):
        rounding = 2e-5 if narrow or scores.dtype == np.float32 else 1e-9
        assert_allclose(scores, model.predict_proba(X, **offset), rtol=rounding, atol=1e-30)
    return answers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "settings", [{}, {"bins": 1}, {"bins": 5}, {"standardize": False, "fit_intercept": False}]
)
@pytest.mark.parametrize("kind", MODELS)
def test_arrays(kind, settings, dtype):
    X, y = problem(kind)
    X[:, 1], X[:, 2] = 3, X[:, 2] > 0
    if "standardize" not in settings:
        X[:, 0] += 1e5
    model = quick(kind, **settings).fit(X[:80].astype(dtype), y[:80])
    answers = check(model, X.astype(dtype))
    assert list(answers) in (["prediction"], ["label", "probabilities"])


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_images_through_several_layers(activation):
    images = np.random.default_rng(0).integers(256, size=(60, 4, 3), dtype=np.uint8)
    settings = {"hidden_layer_sizes": (6, 5), "activation": activation, "dropout": 0.2}
    check(quick(fl.MLPClassifier, **settings).fit(images, np.arange(60) % 3), images)


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.SoftmaxRegression, fl.MLPClassifier])
@pytest.mark.parametrize(
    "names", [["é", "no"], ["a", "b", "c"], [False, True], [-5, 2**40, 7], [1.0, 4.0]]
)
def test_labels(kind, names):
    X = features()
    check(quick(kind).fit(X, np.array(names)[labels(X, len(names))]), X)


def test_labels_that_are_bytes_in_no_unicode_encoding():
    graph = fl.LogisticRegression().fit([[0.0], [1.0]], [b"caf\xe9", b"tea"]).to_onnx()
    session = runtime.InferenceSession(graph.SerializeToString())
    assert list(session.run(["label"], {"X": [[0.0], [1.0]]})[0]) == ["caf\\xe9", "tea"]


def test_other_forms_of_y():
    X = features()
    check(fl.SoftmaxRegression().fit(X, np.eye(3, dtype=np.uint8)[labels(X)]), X)
    check(fl.LogisticRegression().fit(X, np.eye(2)[labels(X, 2)]), X)
    check(fl.LogisticRegression().fit(X, numbers(X, 4) > 0), 3 * X)
    check(fl.LinearRegression().fit(X, numbers(X, 1)), X)
    check(fl.LinearRegression().fit(np.float32(X), 1.7e9 + 1e3 * numbers(X, 2)), np.float32(X))
    for y in (labels(X), labels(X, 2), numbers(X, 4) > 0):
        assert "scores" in check(quick(fl.MLPClassifier, loss="squared_error").fit(X, y), X)
    model = fl.LogisticRegression().fit(X, [datetime.date(2020, 1, 1 + n) for n in labels(X)])
    assert run(model, X)["label"].tolist() == [day.isoformat() for day in model.predict(X)]


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "quantile", "huber"])
@pytest.mark.parametrize("targets", [None, 2])
def test_links_and_offsets(loss, targets):
    X = features()
    y, offset = np.exp(0.2 * numbers(X, targets)), np.linspace(-1, 1, len(X))
    check(quick(fl.LinearRegression, loss=loss).fit(X, y, offset=offset), X, offset=offset)


@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.SoftmaxRegression])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_offsets(kind, classes):
    X = features()
    offset = features(columns=1 if classes == 2 else classes, seed=3)
    check(kind().fit(X, labels(X, classes), offset=offset), X, offset=offset)


def with_more_kinds(X):
    rng = np.random.default_rng(len(X))
    return X.assign(
        floor=pd.Categorical(rng.choice([1, 2.5, 30, np.nan], len(X))),
        account=pd.Categorical(rng.choice([2**60, 2**60 + 1], len(X))),
        band=pd.cut(X["age"], [0, 40, 100]),
        waited=pd.to_timedelta(rng.integers(500, size=len(X)), "min"),
        seen=X["since"].dt.tz_localize("Asia/Tokyo").mask(rng.random(len(X)) < 0.1),
        serial=1e9 + rng.normal(size=len(X)),
        blank=np.nan,
    )


@pytest.mark.parametrize("bins", [None, 4])
@pytest.mark.parametrize("kind", MODELS)
def test_a_table_with_new_levels_and_new_gaps(kind, bins):
    (X, y), (new, _) = people(), people(90, seed=1)
    y = y if "Regress" in kind.__name__ and not hasattr(kind, "classes_") else y > 0
    model = quick(kind, bins=bins).fit(with_more_kinds(X), y)
    new = with_more_kinds(new).astype({"age": float, "zip": object, "floor": float})
    new.loc[::3, ["job", "zip", "floor", "blank"]] = ["pilot", "00000", 2.0, 1.0]
    new.loc[::4, ["age", "town", "since"]] = None
    new.loc[1, ["age", "pay"]] = [500, -7]
    check(model, new)


@pytest.mark.parametrize(
    ("kind", "settings", "target"),
    [
        (fl.TabularClassifier, {}, lambda y: np.where(y > 0, "yes", "no")),
        (fl.TabularClassifier, {"bins": None}, lambda y: np.digitize(y, [-2, 2])),
        (fl.TabularClassifier, {}, lambda y: y[:, None] > [-2, 0, 2]),
        (fl.TabularClassifier, {"loss": "squared_error"}, lambda y: y > 0),
        (fl.TabularRegressor, {}, lambda y: y + 50),
        (fl.TabularRegressor, {"loss": "poisson"}, abs),
    ],
)
def test_ensembles(kind, settings, target):
    (X, y), (new, _) = people(), people(90, seed=1)
    model = kind(members=3, hidden_layer_sizes=(8, 8), solver=fl.Adam(epochs=3), random_state=0)
    model.set_params(**settings).fit(with_more_kinds(X), target(y), offset=0)
    new.loc[::3, ["job", "town", "since"]] = ["pilot", None, None]
    outputs = 3 if len(getattr(model, "classes_", ())) == 3 else 1
    check(model, with_more_kinds(new), offset=features(90, outputs) / 9)


def test_tables_of_one_kind_of_column():
    X, y = people()
    check(fl.LinearRegression().fit(X[["job", "town"]], y), X[["job", "town"]])
    plain = pd.DataFrame(features(300).astype(np.float32))
    check(fl.LinearRegression().fit(plain, y), plain.mask(plain > 2))


def test_the_usual_spellings_of_a_level():
    model = fl.LinearRegression().fit(pd.DataFrame({"a": [" caf\xe9", " tea"] * 2}), [1, 2, 1, 2])
    new = pd.DataFrame({"a": [" caf\xe9", "caf\xe9", "cafe\u0301", "tea"]})
    assert_allclose(check(model, new)["prediction"], [1, 1, 1, 2])


def test_a_column_keeps_a_name_that_the_graph_also_uses():
    X, y = people()
    X = X[["job", "age", "pay"]].set_axis(["label", "offset", "Concat/2"], axis=1)
    model = fl.LogisticRegression().fit(X, y > 0, offset=y / 9)
    assert list(check(model, X, offset=y / 9)) == ["label_", "probabilities"]
    assert model.to_onnx().graph.input[-1].name == "offset_"
    twins = pd.DataFrame(features(300, 2), columns=["a", "a"])
    with pytest.raises(ValueError, match="2 columns are 'a'"):
        fl.LinearRegression().fit(twins, y).to_onnx()


@pytest.mark.parametrize(
    ("name", "target", "model"),
    [
        ("adult", "income", fl.LogisticRegression(bins=8)),
        ("credit_data", "Status", quick(fl.MLPClassifier, bins=4)),
        ("lending_club", "Class", fl.TabularClassifier(members=2, random_state=0)),
        ("diamonds", "price", fl.TabularRegressor(members=2, random_state=0)),
        ("ames", "Sale_Price", fl.LinearRegression(loss="gamma", l2=0.01)),
        ("kc_housing", "price", fl.LinearRegression(bins=6, l2=1e-4)),
    ],
)
def test_real_tables(name, target, model):
    path = data_file(f"tables/{name}.csv.xz")
    X = pd.read_csv(path, keep_default_na=False, na_values=[""], nrows=2500)
    y = X.pop(target)
    X = X.loc[:, X[:500].notna().any()]
    if "date" in X:
        X["date"] = pd.to_datetime(X["date"])
    check(model.fit(X[:500], y[:500]), X[500:])


@pytest.mark.parametrize("kind", [fl.TabularClassifier, fl.TabularRegressor])
def test_an_ensemble_with_no_offset(kind):
    X, y = people()
    model = kind(members=2, hidden_layer_sizes=8, solver=fl.Adam(epochs=3), random_state=0)
    classifies = kind is fl.TabularClassifier
    *_, answer = run(model.fit(X, y > 0 if classifies else y), X).values()
    assert_allclose(answer, (model.predict_proba if classifies else model.predict)(X), atol=1e-5)
