import pickle

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastlin as fl
from models.samples import MODELS, outputs, problem, quick

TABULAR = fl.TabularClassifier, fl.TabularRegressor


def expected_failures(model):
    if not isinstance(model, (fl.MLPClassifier, fl.MLPRegressor, *TABULAR)):
        return {}
    reason = "repeating a row changes the batches, as for any stochastic solver"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [kind() for kind in MODELS] + [kind(members=2, hidden_layer_sizes=32) for kind in TABULAR],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_reaches_the_solver_through_a_pipeline():
    X, y = problem(fl.SoftmaxRegression)
    pipeline = make_pipeline(PolynomialFeatures(), quick(fl.SoftmaxRegression))
    grid = {"softmaxregression__solver__lr": [1e-9, 0.3], "softmaxregression__l1": [0, 10]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2, scoring="neg_log_loss").fit(X, y)
    assert search.best_params_ == {"softmaxregression__solver__lr": 0.3, "softmaxregression__l1": 0}
    assert pipeline[-1].solver.lr == 0.05


def test_a_solver_setting_needs_a_solver():
    with pytest.raises(ValueError, match=r"solver=fl\.SGD\(\)"):
        fl.LogisticRegression().set_params(solver__lr=0.1)
    assert fl.LogisticRegression().set_params(solver=fl.SGD(), solver__lr=0.1).solver.lr == 0.1


@pytest.mark.parametrize("model", [fl.SoftmaxRegression(), fl.MLPClassifier(loss="squared_error")])
def test_calibration(model):
    X, y = problem(fl.SoftmaxRegression)
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("kind", MODELS)
def test_pickle_joblib_and_clone(kind, device, tmp_path):
    X, y = problem(kind)
    model = quick(kind, device=device).fit(X, y)
    expected = outputs(model, X)
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), X), expected)
    assert_array_equal(outputs(joblib.load(tmp_path / "model", mmap_mode="r"), X), expected)
    assert not hasattr(clone(model), "n_iter_")
    assert_array_equal(outputs(clone(model).fit(X, y), X), expected)


def test_only_the_methods_that_apply_are_offered():
    assert not hasattr(fl.LinearRegression(solver=fl.Exact()), "partial_fit")
    assert not hasattr(fl.LogisticRegression(solver=fl.LBFGS()), "partial_fit")
    assert not hasattr(fl.MLPClassifier(loss="squared_error"), "predict_proba")


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (fl.LogisticRegression, {"solver": "lbfgs"}, r"fl\.LBFGS\(\)"),
        (fl.LogisticRegression, {"solver": fl.SGD}, "solver must be"),
        (fl.LogisticRegression, {"solver": fl.Exact()}, "solver must be"),
        (fl.LinearRegression, {"solver": fl.Exact(), "l1": 0.1}, "Exact needs"),
        (fl.LinearRegression, {"solver": fl.SGD(lr=0)}, "lr must be"),
        (fl.LinearRegression, {"solver": fl.SGD(lr=np.nan)}, "lr must be"),
        (fl.LinearRegression, {"solver": fl.SGD(batch_size=1.5)}, "batch_size must be"),
        (fl.LinearRegression, {"solver": fl.SGD(epochs=10**15)}, "epochs must be"),
        (fl.LinearRegression, {"solver": fl.SGD(momentum=1)}, "momentum must be"),
        (fl.LinearRegression, {"solver": fl.SGD(nesterov=True)}, "momentum must be"),
        (fl.LinearRegression, {"solver": fl.SGD(schedule="step")}, "schedule must be"),
        (fl.LinearRegression, {"solver": fl.Adam(patience=0)}, "patience must be"),
        (fl.LinearRegression, {"solver": fl.Adam(betas=(0.9, 1))}, "betas must be"),
        (fl.LinearRegression, {"solver": fl.LBFGS(tol=-1)}, "tol must be"),
        (fl.LinearRegression, {"l2": -1}, "l2 must be"),
        (fl.LinearRegression, {"l1": "auto"}, "l1 must be"),
        (fl.LinearRegression, {"loss": "mse"}, "loss must be"),
        (fl.LinearRegression, {"huber_delta": 0}, "huber_delta must be"),
        (fl.LinearRegression, {"standardize": "yes"}, "standardize must be"),
        (fl.LinearRegression, {"standardize": (0, 0)}, "std must be above 0"),
        (fl.LinearRegression, {"standardize": (np.nan, 1)}, "mean must be finite"),
        (fl.LinearRegression, {"standardize": ([1, 2], 1)}, r"broadcast .* \(5,\)"),
        (fl.LinearRegression, {"standardize": (1, 1), "fit_intercept": False}, "mean must be 0"),
        (fl.LinearRegression, {"device": "gpu"}, "device must be"),
        (fl.LinearRegression, {"precision": "half"}, "precision must be"),
        (fl.LinearRegression, {"random_state": -1}, "random_state must be"),
        (fl.LogisticRegression, {"class_weight": {0: -1}}, r"class_weight\[0\] must be"),
        (fl.LogisticRegression, {"class_weight": {"0": 2}}, "class_weight names"),
        (fl.MLPClassifier, {"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes must be"),
        (fl.MLPClassifier, {"hidden_layer_sizes": (10**7, 10**7)}, "too many to train"),
        (fl.MLPClassifier, {"activation": "gelu"}, "activation must be"),
        (fl.MLPClassifier, {"dropout": 1}, "dropout must be"),
        (fl.MLPClassifier, {"dropout": 0.1, "solver": fl.LBFGS()}, "dropout needs"),
    ],
)
def test_a_wrong_setting_is_named(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(**settings).fit(*problem(kind))


@pytest.mark.parametrize(
    ("kind", "setting", "advice"),
    [
        (fl.LogisticRegression, "C", r"l2=1 / \(C \* rows\)"),
        (fl.SoftmaxRegression, "max_iter", r"fl\.LBFGS\(max_iter="),
        (fl.MLPRegressor, "learning_rate_init", r"fl\.Adam\(lr="),
        (fl.LinearRegression, "standardise", "Did you mean 'standardize'"),
    ],
)
def test_an_unknown_setting_says_what_to_write(kind, setting, advice):
    message = f"^{kind.__name__} has no setting '{setting}'.*{advice}"
    with pytest.raises(TypeError, match=message):
        kind(**{setting: 1})
    with pytest.raises(ValueError, match=message):
        kind().set_params(**{setting: 1})


def test_a_pipeline_transforms_the_validation_rows():
    X, y = problem(fl.LinearRegression)
    with sklearn.config_context(enable_metadata_routing=True):
        model = quick(fl.LinearRegression).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(X[:90] * 50, y[:90], X_val=X[90:] * 50, y_val=y[90:])
    assert model.history_["val_score"][-1] == pytest.approx(pipeline.score(X[90:] * 50, y[90:]))
    with pytest.raises(ValueError, match="both X_val and y_val"):
        model.fit(X, y, X_val=X)


def test_a_missing_gpu_is_an_error():
    with pytest.raises(RuntimeError, match=r"(?i)cuda"):
        fl.LinearRegression(device="cuda:99").fit(*problem(fl.LinearRegression))
