"""Every solver reads a table's numbers and codes as it would the encoded matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastlin as fl
from fastlin import _core
from fastlin._inputs.table.encode import encode
from fastlin._inputs.table.table import read_table
from models.samples import outputs
from tables.people import by_hand, pd

pytestmark = pytest.mark.kernels


def table_of(numbers, categories, levels=9, rows=700):
    """The first number is far from zero, and the first category is nearly always one level."""
    rng = np.random.default_rng([numbers, categories])
    columns = {f"x{j}": rng.normal(1e6 * (j == 0), size=rows) for j in range(numbers)}
    for j in range(categories):
        codes = rng.integers(levels, size=rows) * (rng.random(rows) < (0.04 if j == 0 else 1))
        columns[f"c{j}"] = pd.Categorical(codes).rename_categories("level {}".format)
    X = pd.DataFrame(columns)[rng.permutation(list(columns))]
    terms = by_hand(X)
    signal = (terms - terms.mean()) @ rng.normal(size=terms.shape[1]) / len(columns) ** 0.5
    return X, terms.to_numpy(), signal.to_numpy() + rng.normal(size=rows)


def lowered(X, y):
    return encode(read_table(X, None), fl.LinearRegression().fit(X, y)._fitted.encoding)


TIGHT = fl.LBFGS(tol=1e-10)
FITS = {
    "closed form": (fl.LinearRegression, {"l2": 0.01}, lambda y: y),
    "lasso": (fl.LinearRegression, {"l1": 0.01, "solver": TIGHT}, lambda y: y),
    "poisson": (fl.LinearRegression, {"loss": "poisson", "l2": 0.01, "solver": TIGHT}, abs),
    "logistic": (fl.LogisticRegression, {"l2": 0.01, "solver": TIGHT}, lambda y: y > 0),
    "logistic l1": (fl.LogisticRegression, {"l1": 0.003, "solver": TIGHT}, lambda y: y > 0),
    "softmax": (fl.SoftmaxRegression, {"solver": TIGHT}, lambda y: np.digitize(y, [-1, 1])),
    "cv": (fl.LogisticRegression, {"l2": "cv", "solver": TIGHT}, lambda y: y > 0),
    "sgd": (fl.LinearRegression, {"solver": fl.SGD(lr=0.01, batch_size=16, epochs=2)}, abs),
    "mlp": (fl.MLPRegressor, {"solver": fl.Adam(lr=0.001, batch_size=50, epochs=2)}, abs),
}


@pytest.mark.parametrize("shape", [(0, 2), (3, 1), (19, 11)], ids=str)
@pytest.mark.parametrize("fit", FITS)
def test_a_fit_equals_that_of_the_encoded_matrix(fit, shape, threads):
    (kind, settings, target), (X, terms, y) = FITS[fit], table_of(*shape)
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    actual, expected = (
        outputs(kind(**settings, random_state=0).fit(rows, target(y), weights), rows)
        for rows in (X, terms)
    )
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("left_out", [[], ["c0"]], ids=["a dominant level", "even levels"])
def test_standard_errors_equal_those_of_the_normal_equations(left_out):
    X, _, y = table_of(3, 3)
    X = X.drop(columns=left_out)
    summary = fl.LinearRegression().fit(X, y).summary(X, y)
    terms = by_hand(X)[summary.names[1:]]
    terms -= terms.mean()
    _, [squares], rank, _ = np.linalg.lstsq(terms, y - y.mean())
    variances = np.linalg.inv(terms.T @ terms).diagonal() * squares / (len(y) - rank - 1)
    assert_allclose(summary.std_error[1:], np.sqrt(variances), rtol=1e-7)


def test_levels_that_occur_once():
    X, terms, y = table_of(2, 3, levels=3000, rows=1500)
    model = fl.LogisticRegression(l2=0.01, solver=TIGHT)
    actual, expected = (outputs(model.fit(rows, y > 0), rows) for rows in (X, terms))
    assert_allclose(actual, expected, atol=1e-5)


def test_a_level_takes_four_bytes_and_expands_to_the_same_rows():
    X, terms, y = table_of(3, 4)
    features = lowered(X, y)
    numbers, codes, *_ = features.matrix
    assert numbers.nbytes + codes.nbytes == len(X) * (3 * 8 + 4 * 4)
    for rows in (None, 5):
        *parts, columns = features.compressed(rows)
        found = sparse.csr_array(tuple(parts), (len(terms[:rows]), columns))
        assert (found.toarray() == terms[:rows]).all()


def test_numbers_that_are_mostly_zero_are_not_stored():
    X, _, y = table_of(0, 1, levels=1000, rows=3000)
    X = X.join(pd.get_dummies(np.arange(len(y)) % 100, prefix="flag"))
    assert lowered(X, y).matrix[0].size == 2 * len(y)


@pytest.mark.parametrize(("code", "place"), [(3, 0), (-1, 0), (1, 3)])
def test_a_column_out_of_range_is_refused(code, place):
    table = np.ones((1, 1)), np.array([[code]], np.int32), np.array([place], np.int32), 3
    with pytest.raises(ValueError, match="out of range for 3 columns"):
        _core.Dataset(table, float64=True)
