"""Cross-validated penalties against scikit-learn's grid search over separate fits."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold

import fastlin as fl
from fastlin._fit.folds import split


def problem(classes, rows=90, columns=25):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    z = X[:, :4] @ rng.normal(size=(4, classes or 1)) + rng.normal(size=(rows, classes or 1))
    X[0, 0] = 40  # it changes the scale of all folds but one
    return X * rng.uniform(0.1, 10, columns), z.argmax(1) if classes else 100 * z[:, 0]


def grid_search(model, penalty, X, y, cv, every=1, **options):
    scoring = "neg_log_loss" if hasattr(model, "classes_") else "neg_mean_squared_error"
    grid = {penalty: model.cv_results_[penalty][::every].tolist()}
    return GridSearchCV(clone(model), grid, scoring=scoring, cv=cv, refit=False).fit(
        X, y, **options
    )


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize(("classes", "sparse"), [(0, False), (2, True), (3, False)])
def test_the_choice_is_a_grid_searchs(penalty, classes, sparse):
    X, y = problem(classes)
    X = scipy.sparse.csr_array(X) if sparse else X
    kind = fl.LogisticRegression if classes else fl.LinearRegression
    model = kind(**{penalty: "cv"}, cv=3, random_state=4).fit(X, y)
    folds = (StratifiedKFold if classes else KFold)(3, shuffle=True, random_state=4)
    expected, found = grid_search(model, penalty, X, y, folds), model.cv_results_

    losses = -np.array([expected.cv_results_[f"split{at}_test_score"] for at in range(3)])
    np.testing.assert_allclose(found["mean_loss"], losses.mean(0), rtol=5e-3)
    np.testing.assert_allclose(
        found["std_error"], losses.std(0, ddof=1) / np.sqrt(3), rtol=0.05, atol=1e-3
    )
    assert getattr(model, f"{penalty}_") == expected.best_params_[penalty]
    assert found[penalty][0] > expected.best_params_[penalty] > found[penalty][-1]
    np.testing.assert_array_equal(model.coef_, kind(**expected.best_params_).fit(X, y).coef_)


def test_weights_groups_and_the_other_penalty(device):
    X, y = problem(0, 60, 8)
    rng = np.random.default_rng(1)
    groups, weights = rng.integers(9, size=60), rng.integers(4, size=60)
    model = fl.LinearRegression(l2="cv", l1=0.01, cv=GroupKFold(3), device=device)
    model.fit(X, y, weights, groups=groups)
    assert model.l1_ == 0.01
    for at, (train, test) in enumerate(GroupKFold(3).split(X, y, groups)):
        alone = fl.LinearRegression(l2=model.l2_, l1=0.01).fit(X[train], y[train], weights[train])
        expected = np.average((alone.predict(X[test]) - y[test]) ** 2, weights=weights[test])
        [found] = model.cv_results_[f"fold{at}_loss"][model.cv_results_["l2"] == model.l2_]
        assert found == pytest.approx(expected, rel=1e-4)


def test_a_count_of_folds_keeps_groups_together():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 40)).repeat(5, 0), rng.normal(size=20).repeat(5)
    model = fl.LinearRegression(l2="cv", random_state=0)
    assert model.fit(X, y).l2_ < 0.01  # copies of a row in other folds reward memorising
    assert model.fit(X, y, groups=np.arange(100) // 5).l2_ > 1


def test_many_named_groups_are_kept_together_and_stratified():
    codes = np.random.default_rng(0).integers(20_000, size=60_000)
    names, labels = np.array([f"c{code}" for code in codes], object), np.zeros(len(codes), int)
    labels[np.unique(codes, return_index=True)[1][:10]] = 1
    for strata in (None, labels):
        folds = split(5, None, None, names, rows=len(codes), labels=strata, seed=0)
        assert not any(np.isin(codes[test], codes[train]).any() for train, test in folds)
        np.testing.assert_allclose([len(test) for _, test in folds], 12_000, rtol=0.05)
    assert [labels[test].sum() for _, test in folds] == [2] * 5


def test_fewer_groups_than_folds_get_a_fold_each():
    found = fl.LinearRegression(l2="cv").fit(*problem(0), groups=np.arange(90) % 3).cv_results_
    expected = fl.LinearRegression(l2="cv", cv=GroupKFold(3))
    expected.fit(*problem(0), groups=np.arange(90) % 3)
    np.testing.assert_allclose(found["mean_loss"], expected.cv_results_["mean_loss"])


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_class_that_a_fold_lacks_does_no_harm(penalty, class_weight):
    X, y = problem(3)
    model = fl.LogisticRegression(**{penalty: "cv"}, cv=KFold(3), class_weight=class_weight)
    without = clone(model).fit(X, y).cv_results_["mean_loss"].min()
    y[5] = 7
    model.fit(X, y)
    assert list(model.classes_) == [0, 1, 2, 7]
    assert model.cv_results_["mean_loss"].min() == pytest.approx(without, rel=0.25)


def test_fewer_rows_of_each_class_than_folds():
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(10, 50)), np.arange(30) % 10
    model = fl.LogisticRegression(l2="cv").fit(centres[y] + rng.normal(0, 0.5, (30, 50)), y)
    assert model.score(centres, np.arange(10)) == 1


def test_counts_with_an_offset():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(2000, 20)), rng.uniform(0.1, 2, 2000)
    y = rng.poisson(exposure * np.exp(0.5 * X[:, 0]))
    model = fl.LinearRegression(loss="poisson", l1="cv", random_state=0)
    model.fit(X, y, offset=np.log(exposure))
    assert model.coef_[0] == pytest.approx(0.5, abs=0.06)
    assert np.count_nonzero(model.coef_) < 12


def test_the_search_is_saved(tmp_path):
    X, y = problem(2)
    model = fl.LogisticRegression(l2="cv", cv=KFold(3)).fit(X, y)
    model.save(tmp_path / "model.safetensors")
    loaded = fl.load(tmp_path / "model.safetensors")
    assert (loaded.l2, loaded.cv, loaded.l2_, loaded.l1_) == ("cv", 3, model.l2_, 0)
    np.testing.assert_equal(loaded.cv_results_, model.cv_results_)


def test_every_model_knows_its_penalties():
    X, y = problem(2)
    model = fl.LogisticRegression().fit(X, y).set_params(l2=5)
    assert (model.l1_, model.l2_) == (0, 1 / len(X))
    assert not hasattr(model, "cv_results_")
    assert fl.MLPClassifier(l1=0.1, solver=fl.Adam(epochs=1)).fit(X, y).l1_ == 0.1


def test_one_bar_covers_the_search_and_ctrl_c_leaves_the_model_as_it_was(capsys, monkeypatch):
    X, y = problem(2)
    model = fl.LogisticRegression(l2="cv", verbose=True).fit(X, y)
    assert "fit/s" in capsys.readouterr().err
    before = model.coef_

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, 1 - y)
    np.testing.assert_array_equal(model.coef_, before)


def test_a_sweep_over_folds_is_a_grid_search():
    (X, y), grid = problem(3), {"l2": [1, 0.1], "l1": [0, 0.03]}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    model = fl.LogisticRegression(random_state=0)
    found = fl.sweep(model, X, y, grid, cv=3, scoring="neg_log_loss")
    expected = GridSearchCV(model, grid, cv=folds, scoring="neg_log_loss").fit(X, y)
    np.testing.assert_allclose(found.scores_, expected.cv_results_["mean_test_score"], rtol=1e-3)
    np.testing.assert_array_equal(found.best_estimator_.coef_, expected.best_estimator_.coef_)
    with pytest.raises(TypeError, match="either validation_data, or cv"):
        fl.sweep(model, X, y, grid)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (fl.LogisticRegression(l1="cv", l2="cv"), {}, "Only one of"),
        (fl.LogisticRegression(l2="cv", solver=fl.SGD()), {}, r"fl\.sweep"),
        (fl.LogisticRegression(l2="cv", cv=1), {}, "cv must be"),
        (fl.LogisticRegression(l2="cv", cv=[([0, 1], [900])]), {}, "does not fit"),
        (fl.LogisticRegression(l2="cv", cv=[([0, 1], [])]), {}, "no fold has both"),
        (fl.LogisticRegression(l2="cv"), {"groups": [1, 2]}, "groups must have shape"),
        (fl.LogisticRegression(l2="cv"), {"groups": ["a"] * 90}, "at least two groups"),
        (fl.LogisticRegression(l2="cv"), {"groups": ["a", None] * 45}, "groups contains a missing"),
        (fl.LogisticRegression(), {"groups": np.arange(90)}, "groups is only for"),
        (fl.MLPClassifier(l2="cv"), {}, "l2 must be"),
    ],
)
def test_what_makes_no_sense_is_an_error(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*problem(2), **options)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_search_reaches_weak_columns_beside_a_strong_one(penalty, standardize):
    rng = np.random.default_rng(0)
    X = np.c_[1e3 * rng.normal(size=2000), rng.random((2000, 5)) < 0.5]
    y = X.sum(axis=1) + 0.3 * rng.normal(size=2000)
    model = fl.LinearRegression(**{penalty: "cv"}, standardize=standardize, random_state=0)
    np.testing.assert_allclose(model.fit(X, y).coef_, 1, atol=0.05)


def test_a_fold_with_no_counts_is_left_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(90, 2)), rng.poisson(2, 90) * (np.arange(90) >= 30)
    folds = [(np.arange(30), np.arange(30, 60)), (np.arange(60), np.arange(60, 90))]
    found, expected = (
        fl.LinearRegression(loss="poisson", l2="cv", cv=cv).fit(X, y) for cv in (folds, folds[1:])
    )
    np.testing.assert_array_equal(found.cv_results_["mean_loss"], expected.cv_results_["mean_loss"])


def test_a_sweep_scores_a_class_that_its_fold_never_saw():
    X, y = np.array([[0.0], [0.1], [1.0], [1.1], [5.0]]), np.array([0, 0, 1, 1, 2])
    folds = [([0, 2], [1, 3, 4])]
    result = fl.sweep(fl.LogisticRegression(), X, y, {"l2": [1e-3]}, cv=folds)
    np.testing.assert_allclose(result.scores_, [2 / 3])


@pytest.mark.parametrize("name", ["sample_weight", "offset"])
def test_a_sweep_checks_lengths_before_it_splits(name):
    X, y = problem(0)
    with pytest.raises(ValueError, match=f"{name} has 7 rows, but X has 90"):
        fl.sweep(fl.LinearRegression(), X, y, {"l2": [1.0]}, cv=3, **{name: np.ones(7)})
