"""Fitting a grid of settings, with linear models sharing their passes over X."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid
from sklearn.utils import _safe_indexing

from .._errors import DivergenceError
from .._fit import Given, Settings, prepare
from .._fit.descent import descend
from .._fit.folds import split
from .._fit.full_batch import solve
from .._fit.monitor import Monitor
from .._fit.schedule import Member
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats, is_tensor, to_numpy
from .._inputs.ranks import Ranks
from .._inputs.targets import read_target
from ..solvers import Stochastic
from ._base import Model
from ._linear import Linear

# Models that share a pass may differ in these.
_FREE_SETTINGS = ("l1", "l2", "solver__lr", "solver__momentum")


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` found, in the order of scikit-learn's ``ParameterGrid``.

    Attributes
    ----------
    models_ : list of models
        One that diverged is left unfitted, and with `cv` all but the best are.
    params_ : list of dict
    scores_ : ndarray
        NaN for a model that diverged.
    errors_ : list of DivergenceError or None
    """

    models_: list[Any]
    params_: list[dict[str, Any]]
    scores_: Floats
    errors_: list[DivergenceError | None]

    @property
    def best_index_(self) -> int:
        """The position of the first best score."""
        if np.isnan(self.scores_).all():
            if all(self.errors_):
                raise DivergenceError(f"Every model of the sweep diverged. {self.errors_[0]}")
            raise ValueError("Every score of the sweep is NaN")
        return int(np.nanargmax(self.scores_))

    @property
    def best_estimator_(self) -> Any:
        return self.models_[self.best_index_]

    @property
    def best_params_(self) -> dict[str, Any]:
        return self.params_[self.best_index_]

    @property
    def best_score_(self) -> float:
        return float(self.scores_[self.best_index_])


def sweep(
    model: Model,
    X: Any,
    y: Any,
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
    *,
    validation_data: tuple[Any, ...] | None = None,
    cv: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    scoring: Any = None,
) -> SweepResult:
    """Fit a copy of `model` for every combination of settings in `grid`, and score each.

    All share one seed. Linear models that differ only in ``solver__lr``, ``solver__momentum``,
    ``l1`` and ``l2`` train together: with `SGD` or `Adam` as one wide product over each batch, and
    with `LBFGS` each from the optimum of the next stronger penalty. Any others train in turn.

    Parameters
    ----------
    model : a fastlin model
        It is left unchanged.
    X, y, sample_weight, offset
        As for ``fit``.
    grid : dict or list of dicts
        Values to try, as for ``GridSearchCV``: ``{"solver__lr": [0.01, 0.1], "l2": [0, 1e-4]}``.
    validation_data : tuple, optional
        The rows to score on, as for ``fit``.
    cv, groups : optional
        In its place: folds, as for a linear model's `cv`. A score is then the mean over them, and
        only the best model is fitted, on all the rows.
    scoring : str or callable, optional
        A scikit-learn scorer, for which higher is better. None is the model's ``score``.
    """
    if not isinstance(model, Model):
        raise TypeError(f"sweep takes a fastlin model, not {type(model).__name__}")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError(f"scoring must be one scorer or its name, not {scoring!r}")
    if (validation_data is None) == (cv is None) or (cv is None and groups is not None):
        raise TypeError("sweep needs either validation_data, or cv with any groups")
    template, given = clone(model), Given(X, y, sample_weight, offset)
    template.random_state = seed = template._settings().draw_seed()
    params = list(ParameterGrid(grid))
    if cv is None:
        return _sweep_once(
            template, params, given, Given.from_validation_data(validation_data), scoring
        )

    targets = read_target(y, rows := X.shape[0] if hasattr(X, "shape") else len(X))
    for name, values in ("sample_weight", sample_weight), ("offset", offset):
        if np.ndim(values) and len(values) != rows:
            raise ValueError(f"{name} has {len(values)} rows, but X has {rows}")
    stratified = template._settings().task != "regression" and targets.ndim == 1
    labels = np.unique(targets, return_inverse=True)[1] if stratified else None
    scores = []
    errors: list[DivergenceError | None] = [None] * len(params)
    for pair in split(cv, X, y, groups, rows=rows, labels=labels, seed=seed):
        if all(map(len, pair)):
            fold = _sweep_once(
                template, params, _rows_of(given, pair[0]), _rows_of(given, pair[1]), scoring
            )
            scores.append(fold.scores_)
            errors = [old or new for old, new in zip(errors, fold.errors_, strict=True)]
    models = [_with_settings(template, settings) for settings in params]
    result = SweepResult(models, params, np.mean(scores, axis=0), errors)
    result.best_estimator_.fit(X, y, sample_weight, offset=offset)
    return result


def _rows_of(given: Given, rows: Array) -> Given:
    def take(values: Any) -> Any:
        if values is None or np.isscalar(values):
            return values
        return _safe_indexing(values.tocsr() if hasattr(values, "tocsr") else values, rows)

    return Given(*map(take, given))


def _sweep_once(
    template: Model, params: list[dict[str, Any]], given: Given, held: Given, scoring: Any
) -> SweepResult:
    X_val, y_val, weights, offset_val = held
    models = [_with_settings(template, settings) for settings in params]
    scorer = check_scoring(template, scoring)
    errors: list[DivergenceError | None] = [None] * len(models)
    for team in _teams(models, params):
        outcomes = _fit_team([models[at]._settings() for at in team], given, held)
        for at, outcome in zip(team, outcomes, strict=True):
            if isinstance(outcome, DivergenceError):
                errors[at] = outcome
            else:
                l2, l1 = models[at]._settings().penalties(outcome.seen)
                models[at]._fitted = outcome._replace(l1=l1, l2=l2)

    options = {} if weights is None else {"sample_weight": to_numpy(weights)}
    if offset_val is not None:
        if isinstance(scoring, str):
            raise ValueError(
                "scikit-learn's scorers take no offset. Use scoring=None, or a callable."
            )
        options["offset"] = offset_val
    if isinstance(scoring, str):  # scikit-learn's metrics take NumPy arrays
        X_val, y_val = (to_numpy(part) if is_tensor(part) else part for part in (X_val, y_val))
    scorer = scoring if callable(scoring) else scorer
    score = scorer if scoring is not None else lambda fitted, *data, **kw: fitted.score(*data, **kw)
    scores = [
        math.nan if error else score(fitted, X_val, y_val, **options)
        for fitted, error in zip(models, errors, strict=True)
    ]
    return SweepResult(models, params, np.array(scores, dtype=np.float64), errors)


def _with_settings(template: Model, settings: dict[str, Any]) -> Model:
    model = copy.deepcopy(template).set_params(**copy.deepcopy(settings))
    model._settings()  # fails before anything is fitted
    return model


def _teams(models: Sequence[Model], params: Sequence[dict[str, Any]]) -> Iterator[list[int]]:
    """The positions of the models that can train together."""
    teams: dict[object, list[int]] = {}
    for at, (model, settings) in enumerate(zip(models, params, strict=True)):
        if isinstance(model, Linear) and not getattr(model.solver, "patience", None):
            # The grid hands out the same object each time it repeats any but a scalar value.
            fixed = [
                (name, value if np.isscalar(value) else (id(value),))
                for name, value in settings.items()
                if name not in _FREE_SETTINGS
            ]
            automatic = isinstance(getattr(model.solver, "lr", None), str)  # this decays, too
            l1_picks_solver = model.solver is None and bool(model.l1)
            teams.setdefault((frozenset(fixed), automatic, l1_picks_solver), []).append(at)
        else:
            yield [at]
    yield from teams.values()


def _fit_team(
    team: Sequence[Settings], given: Given, held: Given
) -> list[Fitted | DivergenceError]:
    watched = getattr(team[0].solver, "patience", None)  # or it is scored once, at the end
    problem = prepare(team[0], given, ranks=Ranks(), validation=held if watched else None)
    penalties = [settings.penalties(problem.seen) for settings in team]
    solvers: list[Any] = [settings.solver or problem.solver for settings in team]
    if isinstance(problem.solver, Stochastic):
        members = [Member(solver, *pair) for solver, pair in zip(solvers, penalties, strict=True)]
        return descend(problem, members)

    outcomes: dict[int, Fitted | DivergenceError] = {}
    start = problem.starting_point()
    for at in sorted(range(len(team)), key=lambda at: penalties[at][::-1], reverse=True):
        try:
            with Monitor(problem) as monitor:
                outcomes[at] = fitted = solve(problem, solvers[at], *penalties[at], monitor, start)
            start = fitted.predictor.parameters
        except DivergenceError as error:
            outcomes[at] = error
    return [outcomes[at] for at in range(len(team))]
