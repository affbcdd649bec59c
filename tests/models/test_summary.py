"""Standard errors against the textbook's formulas, statsmodels and NIST's certified values."""

import re

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning

import fastlin as fl
from devices import to_device
from models.samples import data_file, features, labels, numbers
from models.textbook import POWERS, amounts, newton, standard_errors

X = features(rows=400, columns=4)
A = np.c_[np.ones(len(X)), X]
OFFSET = np.random.default_rng(3).normal(0, 0.5, len(X))
TIGHT = fl.LBFGS(tol=1e-9)
FAMILIES = pytest.mark.parametrize("loss", ["squared_error", "logistic", *POWERS])
ROBUST = pytest.mark.parametrize("robust", [False, True])


def model_for(loss, **settings):
    if loss == "logistic":
        return fl.LogisticRegression(**{"l2": 0, "solver": TIGHT} | settings)
    return fl.LinearRegression(loss=loss, **{"solver": TIGHT} | settings)


def targets_for(loss, X, offset=0, seed=0):
    if loss in POWERS:
        return amounts(loss, X, offset, seed)
    rng, outputs = np.random.default_rng(seed), (X - X.mean(0))[:, :3] @ [0.4, -0.3, 0.1] + offset
    return rng.random(len(X)) < expit(outputs) if loss == "logistic" else rng.normal(outputs, 3)


@FAMILIES
@ROBUST
@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
def test_the_textbooks_errors(loss, robust, counts, store, device):
    y, weights = targets_for(loss, X, OFFSET), np.arange(len(X)) % 4 * (1 if counts else 0.3)
    model = model_for(loss, device=device).fit(X, y, weights, offset=OFFSET)
    found = model.summary(to_device(store(X), device), y, weights, offset=OFFSET, robust=robust)
    assert found.names.tolist() == ["intercept", "x0", "x1", "x2", "x3"]
    assert_allclose(found.estimate, newton(loss, A, y, weights, OFFSET), atol=1e-6)
    expected = standard_errors(loss, A, y, weights, OFFSET, robust=robust, counts=counts)
    assert_allclose(found.std_error, expected, rtol=1e-5)


@FAMILIES
@ROBUST
def test_statsmodels_agrees(loss, robust):
    sm = pytest.importorskip("statsmodels.api")
    y, log = targets_for(loss, X).astype(float), sm.families.links.Log()
    family = sm.families.Binomial() if loss == "logistic" else sm.families.Poisson()
    if loss in ("gamma", "tweedie"):
        family = sm.families.Tweedie(log, var_power=POWERS[loss])
    theirs = sm.OLS(y, A) if loss == "squared_error" else sm.GLM(y, A, family)
    theirs = theirs.fit(cov_type="HC0" if robust else "nonrobust")
    ours = model_for(loss, solver=None).fit(X, y).summary(X, y, robust=robust, level=0.9)
    assert_allclose(ours.std_error, theirs.bse, rtol=1e-4)
    assert_allclose(np.c_[ours.lower, ours.upper], theirs.conf_int(0.1), atol=2e-4)
    assert_allclose(ours.p_value, theirs.pvalues, rtol=1e-2)


@ROBUST
@pytest.mark.parametrize("l2", [0, 0.05])
def test_a_softmax_is_stated_against_its_first_class(l2, robust):
    y = labels(X / 4)
    model = fl.SoftmaxRegression(l2=l2, standardize=False, solver=TIGHT).fit(X, y)
    found, weights = model.summary(X, y, robust=robust), np.c_[model.intercept_, model.coef_]
    shares = softmax(A @ weights.T, axis=1)
    hessian = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(a, a)) for p, a in zip(shares, A, strict=True)
    )
    hessian += np.diag(np.tile([0, 1, 1, 1, 1], 3)) * l2 * len(X)
    covariance = np.linalg.pinv(hessian, rcond=1e-12)
    if robust:
        scores = np.einsum("rk,rj->rkj", shares - np.eye(3)[y], A).reshape(len(X), -1)
        covariance = covariance @ scores.T @ scores @ covariance
    leads = np.kron([[-1, 1, 0], [-1, 0, 1]], np.eye(5))
    assert_allclose(found.estimate, weights[1:] - weights[0])
    assert_allclose(found.std_error.ravel(), np.sqrt(np.diag(leads @ covariance @ leads.T)))
    assert found.outputs.tolist() == [1, 2]
    assert ("shrank" in str(found)) == bool(l2)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_penalty_on_standardised_weights_and_several_targets(loss):
    y = np.c_[amounts("poisson", X, 3), amounts("poisson", X, seed=1)]
    model = model_for(loss, l2=0.5).fit(X, y)
    found, means = model.summary(X, y), model.predict(X)
    for at, (target, mean) in enumerate(zip(y.T, means.T, strict=True)):
        curvature, unit = (mean, target.mean()) if loss == "poisson" else (np.ones(len(X)), 1)
        information = A.T * curvature @ A + np.diag([0, *X.var(0)]) * 0.5 * len(X) * unit
        dispersion = 1 if loss == "poisson" else np.square(target - mean).sum() / (len(X) - 5)
        expected = np.sqrt(dispersion * np.diag(np.linalg.inv(information)))
        assert_allclose(found.std_error[at], expected)


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "huber", *POWERS])
def test_intervals_cover_the_truth(loss):
    covered = []
    for seed in range(150):
        y = targets_for(loss, X, seed=seed)
        found = model_for(loss, solver=None).fit(X, y).summary(X, y)
        covered.append(
            (found.lower[1:] < [0.4, -0.3, 0.1, 0]) & (found.upper[1:] > [0.4, -0.3, 0.1, 0])
        )
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


NIST_DEGREES = {"Filip": 10, "Pontius": 2, **{f"Wampler{n}": 5 for n in range(1, 6)}}


@pytest.mark.parametrize("name", ["Longley", "NoInt1", "NoInt2", "Norris", *NIST_DEGREES])
def test_nist_digits_are_those_of_a_qr_solve(name):
    text = data_file(f"nist/{name}.dat").read_text()
    certified = np.array(re.findall(r"^ *B\d+ +(\S+) +(\S+)", text, re.MULTILINE), dtype=float)
    table = np.loadtxt(text.splitlines()[60:])
    y, terms = table[:, 0], table[:, 1:] ** np.arange(1, NIST_DEGREES.get(name, 1) + 1)
    intercept = not name.startswith("NoInt")
    design = np.c_[np.ones(len(y)), terms][:, 1 - intercept :]
    q, r = np.linalg.qr(design)
    estimate = np.linalg.solve(r, q.T @ y)
    variance = np.square(y - design @ estimate).sum() / (len(y) - len(r))
    errors = np.sqrt(variance * np.square(np.linalg.inv(r)).sum(axis=1))

    def digits(values, truth):
        return -np.log10(max(np.max(abs(values - truth) / np.where(truth, abs(truth), 1)), 1e-15))

    found = fl.LinearRegression(fit_intercept=intercept).fit(terms, y).summary(terms, y)
    assert digits(found.estimate, certified[:, 0]) >= digits(estimate, certified[:, 0]) - 1
    assert digits(found.std_error, certified[:, 1]) >= digits(errors, certified[:, 1]) - 1


@pytest.fixture
def table():
    pandas, rng = pytest.importorskip("pandas"), np.random.default_rng(7)
    job = rng.choice(["<cook>", "nurse", "pilot"], len(X), p=[0.2, 0.5, 0.3])
    return pandas.DataFrame({"age": X[:, 0], "job": job, "pay": X[:, 1]})


@FAMILIES
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_levels_are_stated_against_the_commonest(loss, fit_intercept, table):
    y = targets_for(loss, X)
    found = model_for(loss, fit_intercept=fit_intercept).fit(table, y).summary(table, y)
    job = [
        f"job={name}"
        for name in ("<cook>", "nurse", "pilot")
        if name != "nurse" or not fit_intercept
    ]
    assert found.names.tolist() == ["intercept"] * fit_intercept + ["age", *job, "pay"]
    dummies = [table.job == name[4:] for name in job]
    design = np.column_stack([np.ones(len(X))] * fit_intercept + [table.age, *dummies, table.pay])
    ones = np.ones(len(X))
    assert_allclose(found.estimate, newton(loss, design, y, ones), atol=1e-5)
    assert_allclose(
        found.std_error, standard_errors(loss, design, y, ones, robust=False), rtol=1e-4
    )
    assert not found.collinear


def test_how_it_prints(table):
    y = targets_for("logistic", X)
    found = fl.LogisticRegression().fit(table, y).summary(table, y, level=0.9)
    assert re.search(r"estimate +std error +p value +5% +95% +odds ratio\nintercept", str(found))
    assert "reference levels are 'job=nurse'" in str(found)
    assert "<td>job=&lt;cook&gt;</td>" in found._repr_html_()
    assert_array_equal(found.to_pandas()["odds_ratio"], np.exp(found.estimate))
    assert_allclose(found.p_value, 2 * stats.norm.sf(abs(found.estimate / found.std_error)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [400, 20_000])
def test_collinear_terms_are_named_and_the_others_keep_their_errors(rows, dtype):
    Z = features(rows, 80).astype(dtype)
    y, padded = numbers(Z), np.c_[Z, Z[:, 0] + Z[:, 2] / 3, np.full(rows, 0.1, dtype)]
    found = fl.LinearRegression().fit(padded, y).summary(padded, y)
    assert (
        {"x0", "x2", "x80", "x81"}
        <= set(found.collinear)
        <= {"intercept", "x0", "x2", "x80", "x81"}
    )
    assert np.isnan(found.std_error[[1, 3, 81, 82]]).all()
    expected = fl.LinearRegression().fit(Z, y).summary(Z, y)
    assert_allclose(found.std_error[4:81], expected.std_error[4:], rtol=1e-4)


def test_a_far_row_whose_mean_underflows_adds_nothing():
    y, model = amounts("tweedie", X, 0, 0), model_for("tweedie")
    expected = model.fit(X, y).summary(X, y)
    Z, y = np.vstack([X, -1e5 * model.coef_]), np.append(y, 0)
    assert_allclose(model.fit(Z, y).summary(Z, y).std_error, expected.std_error, rtol=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_separating_column_is_named(classes, table, device):
    y = labels(X / 9, classes)
    y[table.job == "pilot"] = 0
    with pytest.warns(ConvergenceWarning, match="separated by 'job=pilot'") as caught:
        fl.LogisticRegression(l2=0, device=device).fit(table, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert fl.LogisticRegression().fit(table, y).summary(table, y).separating == ["job=pilot"]


def test_a_column_that_parts_two_classes_from_two_others_is_named():
    y = 2 * (X[:, 1] > np.median(X[:, 1])) + np.arange(len(X)) % 2
    assert fl.LogisticRegression().fit(X, y).summary(X, y).separating == ["x1"]
    y[X[:, 1].argmax()] = 0
    assert fl.LogisticRegression().fit(X, y).summary(X, y).separating == []


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_level_with_no_claims_is_named(loss, table, device):
    model, pilot = fl.LinearRegression(loss=loss, device=device), (table.job == "pilot").to_numpy()
    claims = amounts(loss, X, 0, 0)
    model.fit(table, claims)
    with pytest.warns(ConvergenceWarning, match="y is 0 are separated .* by 'job=pilot', so"):
        model.fit(table, claims * ~pilot)
    with pytest.warns(ConvergenceWarning, match="by 'job=pilot', so"):
        model.fit(table, claims, ~(pilot & (claims > 0)))
    # Rows on both sides of the claims hold the weight in place.
    model.fit(np.c_[X, pilot * (-1) ** np.arange(len(X))], claims * ~pilot)


def test_columns_that_separate_only_together():
    y = X[:, 0] + X[:, 1] > np.median(X[:, 0] + X[:, 1])
    model = fl.LogisticRegression(l2=1e-9).fit(X, y)
    assert "together separate the classes" in str(model.summary(X, y))


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"l1": 0.1}, {}, "l1 penalty has a kink"),
        ({"loss": "quantile"}, {}, "quantile loss has a kink"),
        ({}, {"level": 95}, "level must be"),
        ({}, {"sample_weight": np.zeros(len(X))}, "no rows"),
    ],
)
def test_what_a_summary_refuses(settings, options, message):
    model = fl.LinearRegression(**settings).fit(X, numbers(X))
    with pytest.raises(ValueError, match=message):
        model.summary(X, numbers(X), **options)


def test_a_summary_names_a_level_with_no_claims(table):
    claims = amounts("poisson", X, 0, 0) * (table.job != "pilot").to_numpy()
    model = fl.LinearRegression(loss="poisson", l2=1e-3).fit(table, claims)
    assert model.summary(table, claims).separating == ["job=pilot"]


def test_a_level_of_weight_zero_is_as_if_absent(table):
    y, kept = numbers(X), (table.job != "pilot").to_numpy()
    found = fl.LinearRegression().fit(table, y, kept).summary(table, y, kept)
    expected = fl.LinearRegression().fit(table[kept], y[kept]).summary(table[kept], y[kept])
    assert_allclose(found.std_error, expected.std_error, rtol=1e-6)
