"""A fit on a table is the fit on its hand-encoded matrix."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import cross_val_score

import fastlin as fl
from fastlin._inputs.table import knots as binning
from models.samples import CLASSIFIERS, MODELS, data_file, outputs, quick, weights_of
from tables.people import LIBRARIES, by_hand, held_by, pd, people

X, Y = people()
TERMS = by_hand(X)


def target(kind):
    return np.digitize(Y, [-1, 1]) if kind in CLASSIFIERS else Y


@pytest.mark.parametrize("columns", [list(X), ["age", "pay", "since"]], ids=["sparse", "dense"])
@pytest.mark.parametrize("kind", MODELS)
def test_every_model_equals_that_of_the_encoded_matrix(kind, columns, device):
    table, terms, y = X[columns], by_hand(X[columns]), target(kind)
    model = quick(kind, device=device).fit(table, y, validation_data=(table[:50], y[:50]))
    expected = quick(kind).fit(terms, y, validation_data=(terms[:50], y[:50]))
    assert list(model.term_names_) == list(terms)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (len(columns), columns)
    assert_allclose(weights_of(model), weights_of(expected), rtol=1e-7, atol=1e-9)
    assert_allclose(model.history_["val_loss"], expected.history_["val_loss"])
    assert_allclose(outputs(model, table), outputs(expected, terms), atol=1e-9)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", [fl.LinearRegression, fl.LogisticRegression])
def test_the_defaults_agree_across_libraries(kind, library):
    model, expected = kind().fit(held_by(library, X), target(kind)), kind().fit(TERMS, target(kind))
    tolerance = 1e-8 if kind is fl.LinearRegression else 2e-3
    assert_allclose(model.coef_, expected.coef_, atol=tolerance)
    for other in LIBRARIES:
        for rows in (1, 16, 300):
            found = outputs(model, held_by(other, X[:rows]))
            assert_allclose(found, outputs(model, X)[:rows], atol=1e-9)
    for other in LIBRARIES[:3]:
        assert len(model.predict(held_by(other, X[:0]))) == 0
        with pytest.raises(ValueError, match="0 sample"):
            kind().fit(held_by(other, X[:0]), Y[:0])


def test_long_columns_on_several_threads(threads, monkeypatch):
    monkeypatch.setattr("fastlin._inputs.table.table._MANY_ROWS", 1000)
    table, y = people(rows=30_000)
    expected = fl.LinearRegression().fit(by_hand(table), y)
    model = fl.LinearRegression().fit(table, y)
    assert_allclose(model.predict(table), expected.predict(by_hand(table)), atol=1e-8)


def test_a_long_table_with_a_rare_class_reaches_the_optimum_in_few_passes():
    table, y = people(rows=40_000)
    rare = y + 5 * np.random.default_rng(0).logistic(size=len(y)) > 20
    model = fl.LogisticRegression(l2=0).fit(table, rare)
    terms = by_hand(table)
    slopes = model.predict_proba(table)[:, 1] - rare
    assert abs(slopes @ ((terms - terms.mean()) / terms.std()) / len(y)).max() < 2e-5
    assert abs(slopes.mean()) < 2e-5
    assert model.history_["loss"][0] < 1.1 * model.history_["loss"][-1]


def test_float32_columns_keep_their_precision():
    table = X[["pay", "job"]].astype({"pay": np.float32})
    found = fl.LinearRegression().fit(table, Y).predict(table)
    assert found.dtype == np.float32
    expected = fl.LinearRegression().fit(by_hand(table), Y).predict(by_hand(table))
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("bins", [None, 5])
def test_whole_weights_are_repeated_rows(bins):
    weights = np.random.default_rng(0).integers(4, size=len(X)) * (X["town"] != "town 3")
    rows = np.repeat(np.arange(len(X)), weights)
    model = fl.LinearRegression(l2=0.1, bins=bins).fit(X, Y, weights)
    expected = fl.LinearRegression(l2=0.1, bins=bins).fit(X.iloc[rows], Y[rows])
    assert_array_equal(model.term_names_, expected.term_names_)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-9)


@pytest.mark.parametrize("columns", [list(X), ["age", "pay", "since", "zip"]])
@pytest.mark.parametrize("kind", MODELS)
def test_an_unseen_level_has_the_average_effect(kind, columns):
    table, y = X[columns], target(kind)
    new = table[:40].astype({"zip": object})
    new.loc[:9, "zip"] = "99999"
    terms, known = by_hand(new, table), by_hand(table)
    levels = [name for name in terms if name.startswith("zip=")]
    terms.loc[:9, levels] = known[levels].mean().to_numpy()
    model = quick(kind).fit(table, y, validation_data=(new, y[:40]))
    expected = quick(kind).fit(known, y, validation_data=(terms, y[:40]))
    assert_allclose(outputs(model, new), outputs(expected, terms), atol=1e-9)
    assert_allclose(model.history_["val_loss"], expected.history_["val_loss"])
    with pytest.warns(UserWarning, match="'zip' of X holds mostly levels .* '99999'"):
        assert_allclose(outputs(model, new[:12]), outputs(expected, terms[:12]), atol=1e-9)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize(
    ("columns", "blank"),
    [(list(X), "age"), (list(X), "since"), (list(X), "town"), (["age"], "age")],
)
def test_a_new_gap_takes_the_mean_and_warns(columns, blank, rows):
    table, terms = X[columns], by_hand(X[columns])
    model, own = fl.LinearRegression().fit(table, Y), [n for n in terms if n.startswith(blank)]
    expected = terms.assign(**terms[own].mean())[:rows] @ model.coef_ + model.intercept_
    for nothing in (None, np.nan):
        with pytest.warns(UserWarning, match=f"'{blank}' of X has gaps"):
            assert_allclose(model.predict(table[:rows].assign(**{blank: nothing})), expected)


def test_a_hundred_thousand_levels_stay_codes():
    rng = np.random.default_rng(0)
    codes = rng.permutation(200_000) % 100_000
    table, y = (
        pd.DataFrame({"user": pd.Categorical(codes), "x": rng.normal(size=len(codes))}),
        codes % 2,
    )
    model = quick(fl.LogisticRegression, solver=fl.SGD(lr=0.1, epochs=1))
    strangers = table[:20_000].assign(user=-1)
    tracemalloc.start()
    with pytest.warns(UserWarning, match="unseen"):
        model.fit(table, y, validation_data=(strangers, y[:20_000]))
    with pytest.warns(UserWarning, match="unseen"):
        found = model.decision_function(strangers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    [weights] = model.coef_
    assert_allclose(found, weights[:-1].mean() + weights[-1] * strangers["x"] + model.intercept_)


def test_a_stream_of_least_squares_is_exact_when_levels_come_late():
    table = X.drop(columns="pay").assign(late=np.where(X.index < 100, np.nan, X["age"] ** 2.0))
    order = np.r_[table[:100].sort_values(["town", "job"]).index, 100:300]
    stream = fl.LinearRegression(l2=0.01)
    for rows in np.split(order, [1, 3, 20, 60, 100]):
        stream.partial_fit(table.iloc[rows], Y[rows])
    expected = fl.LinearRegression(l2=0.01).fit(table, Y)
    assert_array_equal(stream.term_names_, expected.term_names_)
    assert_allclose(stream.predict(table), expected.predict(table), atol=1e-6)


@pytest.mark.parametrize("solver", [fl.SGD(lr=0.05, momentum=0.9), fl.Adam(lr=0.01)], ids=repr)
def test_late_levels_are_as_if_their_terms_had_been_zero(solver, device):
    table = X.drop(columns=["pay", "since"]).sort_values("town").assign(age=lambda t: t["age"] / 50)
    y, terms = (Y > 0)[table.index], by_hand(table)
    stream, expected = (
        quick(fl.LogisticRegression, solver=solver, standardize=False, device=where)
        for where in (device, None)
    )
    for rows in np.array_split(np.arange(len(y)), 7):
        stream.partial_fit(table.iloc[rows], y[rows], classes=[False, True])
        expected.partial_fit(terms.iloc[rows], y[rows], classes=[False, True])
    assert_allclose(stream.coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize("kind", [fl.LinearRegression, fl.MLPRegressor])
@pytest.mark.parametrize("bins", [None, 4])
def test_new_terms_leave_a_streams_predictions_alone(kind, bins):
    early = X[X["job"].notna() & X["pay"].notna() & (X["town"] != "town 1")]
    model = quick(kind, bins=bins).partial_fit(early, Y[early.index])
    before, terms = model.predict(early), len(model.term_names_)
    late = X.drop(index=early.index).assign(age=40, since=early["since"].iloc[0])
    late["pay"] = late["pay"].clip(early["pay"].min(), early["pay"].max())
    model.set_params(solver__lr=1e-30).partial_fit(late, Y[late.index])
    assert len(model.term_names_) == terms + 3
    assert_allclose(model.predict(early), before, atol=1e-9)


def test_a_warm_start_reaches_the_cold_optimum_with_other_levels():
    model = fl.LogisticRegression(warm_start=True, solver=fl.LBFGS(tol=1e-8))
    first, second = X["town"] != "town 1", X["town"] != "town 2"
    model.fit(X[first], Y[first] > 0).fit(X[second], Y[second] > 0)
    expected = fl.LogisticRegression(solver=fl.LBFGS(tol=1e-8)).fit(X[second], Y[second] > 0)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)


@pytest.mark.parametrize("bins", [None, 4])
def test_the_encoding_is_saved_pickled_and_resumed(bins, tmp_path):
    table = X.assign(band=pd.cut(X["age"], 3))
    model = quick(fl.MLPRegressor, bins=bins).fit(table[:20], Y[:20])
    model.save(tmp_path / "model")
    copies = [fl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    expected = model.predict(table), model.partial_fit(table, Y).predict(table)
    for copy in copies:
        assert_array_equal(
            (copy.predict(table), copy.partial_fit(table, Y).predict(table)), expected
        )
        assert_array_equal(copy.term_names_, model.term_names_)


def test_sweeps_and_scikit_learns_tools_take_tables():
    grid, held = {"l2": [0.01, 1], "bins": [None, 3]}, (X[200:], Y[200:])
    result = fl.sweep(fl.LinearRegression(), X[:200], Y[:200], grid, validation_data=held)
    for params, score in zip(result.params_, result.scores_, strict=True):
        assert score == pytest.approx(
            fl.LinearRegression(**params).fit(X[:200], Y[:200]).score(*held)
        )
    assert cross_val_score(fl.LinearRegression(), X, Y, cv=3).min() > 0.8


def hats(values, knots):
    return np.stack([np.interp(values, knots, unit) for unit in np.eye(len(knots))], axis=1)


@pytest.mark.parametrize("holder", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("bins", [2, 7])
def test_bins_are_curves_between_quantiles(bins, holder, device):
    rng = np.random.default_rng(0)
    rows, new = rng.normal(size=(200, 2)), rng.normal(size=(50, 2)) * 3
    y = np.sin(2 * rows[:, 0]) + rows[:, 1] ** 2
    knots = np.quantile(rows, np.linspace(0, 1, bins + 1), axis=0, method="inverted_cdf").T
    terms, new_terms = (np.hstack([*map(hats, part.T, knots)]) for part in (rows, new))
    model = fl.LinearRegression(bins=bins, device=device).fit(holder(rows), y)
    assert_allclose(model.predict(holder(new)), new_terms @ np.linalg.lstsq(terms, y)[0], atol=1e-7)
    assert model.term_names_[0] == f"x0 at {knots[0, 0]:g}"
    assert model.n_features_in_ == 2


def test_long_shards_share_their_quantiles_alone():
    values = np.random.default_rng(0).lognormal(size=100_000)
    shards = [binning.in_order(part, None, True) for part in np.split(values, [70_000])]
    assert max(len(shared) for shared, _ in shards) < 20_000
    below = np.searchsorted(np.sort(values), binning.choose_knots(shards, 10, None, False))
    assert_allclose(below, np.linspace(0, len(values), 11), atol=10)


def test_bins_on_few_values_gaps_and_dates():
    table = X.assign(constant=1.5)
    model = fl.LinearRegression(bins=1).fit(table, Y)
    assert_allclose(model.predict(table), fl.LinearRegression().fit(X, Y).predict(X), atol=1e-8)
    assert f"since at {X['since'].max():%Y-%m-%d}" in " ".join(model.term_names_)


def test_a_stream_finds_its_bins_one_row_at_a_time():
    x = np.random.default_rng(0).uniform(-2, 2, (150, 1))
    model = fl.LinearRegression(bins=12)
    for row in x:
        model.partial_fit(row[None], row**2)
    assert len(model.term_names_) == 13
    assert model.score(x, x[:, 0] ** 2) > 0.95


def test_bins_refuse_what_they_cannot_use():
    rows = TERMS.to_numpy(copy=True)
    with pytest.raises(ValueError, match=r"bins .* dense"):
        fl.LinearRegression(bins=4).fit(sparse.csr_array(rows), Y)
    with pytest.raises(ValueError, match="bins must be"):
        fl.LinearRegression(bins=0).fit(rows, Y)
    model = fl.LinearRegression(bins=4).fit(rows, Y)
    rows[3, 1] = np.nan
    for call in (lambda: model.predict(rows), lambda: model.fit(rows, Y)):
        with pytest.raises(ValueError, match="NaN at row 3, column 1"):
            call()


@pytest.mark.parametrize("bins", [None, 1, 6])
def test_an_importance_is_the_deviation_of_a_columns_effect(bins):
    model = fl.SoftmaxRegression(bins=bins).fit(X, target(fl.SoftmaxRegression))
    for name, importance in zip(X, model.feature_importances_, strict=True):
        alone = X.iloc[np.zeros(len(X), int)].reset_index(drop=True).assign(**{name: X[name]})
        assert importance == pytest.approx(np.sqrt(outputs(model, alone).var(axis=0).sum()))


def test_importances_of_an_array_are_free_of_its_units():
    rows = TERMS[["age", "pay", "since"]].to_numpy()
    model = fl.LinearRegression().fit(rows, Y)
    assert_allclose(model.feature_importances_, abs(model.coef_) * rows.std(axis=0))
    assert_allclose(
        fl.LinearRegression().fit(rows * [1, 1e4, 1], Y).feature_importances_,
        model.feature_importances_,
    )
    assert list(model.term_names_) == ["x0", "x1", "x2"]
    assert not hasattr(
        quick(fl.LinearRegression, standardize=False).fit(rows * 1e-5, Y), "feature_importances_"
    )


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("adult", "income"),
        ("credit_data", "Status"),
        ("ames", "Sale_Price"),
        ("kc_housing", "price"),
    ],
)
def test_real_tables_fit_as_they_are_read(name, label):
    path = data_file(f"tables/{name}.csv.xz")
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], nrows=3000)
    y = table.pop(label)
    kind = fl.LinearRegression if y.dtype.kind in "if" else fl.LogisticRegression
    terms = by_hand(table.astype({"date": "datetime64[s]"}) if "date" in table else table)
    model, expected = kind().fit(table, y), kind().fit(terms, y)
    assert list(model.term_names_) == list(terms)
    assert model.score(table, y) == pytest.approx(expected.score(terms, y), abs=1e-3)
