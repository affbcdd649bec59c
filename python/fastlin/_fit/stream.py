"""Least squares on a stream of chunks, exact after each one whatever their order and size.

The normal equations are kept as sums of products about the running means. Descent could not do
this: the chunks after a far row soon undo its pull on the weights.
"""

from dataclasses import replace

import numpy as np

from .. import _core
from .._fitted.predictor import Scaling
from .._fitted.state import Fitted, History, Seen
from .._inputs.arrays import Floats
from .problem import Problem, dataset
from .target_units import TargetUnits


def update_least_squares(problem: Problem, l2: float) -> Fitted:
    previous, network = problem.previous, problem.network()
    if (start := problem.starting_point()) is not None:
        network.write(start)
    loss = np.array([problem.mean_loss(network.evaluate(problem.data), problem.weight)])
    history = (previous.history if previous else History()).extended(step_loss=loss, loss=loss)

    problem = replace(problem, seen=problem.seen._replace(products=_products(problem)))
    iterations = 1 + (previous.iterations if previous else 0)
    return problem.fitted(_solve(problem, l2), iterations, history)


def _means(seen: Seen) -> Floats:
    assert seen.features
    assert seen.targets
    return np.concatenate([seen.features.mean, seen.targets.mean])


def _products(problem: Problem) -> Floats:
    """Σ weight × x[x y]ᵀ over all chunks, where x and y are measured from their means."""
    training, means = problem.training, _means(problem.seen)
    wide = problem.architecture._replace(float64=True)
    data = dataset(training, wide, problem.device, TargetUnits())
    design = _core.Design(data, means, np.ones_like(means), float64=True, ones=False, targets=True)
    products, _ = design.gram()
    if problem.previous:
        before = problem.previous.seen
        assert before.products is not None
        moved = _means(before) - means
        products += before.products + before.weight * np.outer(moved[: len(products)], moved)
    return products


def _solve(problem: Problem, l2: float) -> Floats:
    seen, architecture = problem.seen, problem.architecture
    assert seen.products is not None
    inputs, outputs = architecture.widths
    scalings = problem.scaling, problem.target_units.outputs
    filled = (s or Scaling.identity(n) for s, n in zip(scalings, (inputs, outputs), strict=True))
    shift, scale = map(np.concatenate, zip(*filled, strict=True))
    means = (_means(seen) - shift) * scale
    moments = seen.products / seen.weight * np.outer(scale[:inputs], scale)
    if not architecture.bias:
        moments += np.outer(means[:inputs], means)

    normal, weights = moments[:, :inputs].copy(), moments[:, inputs:].T.copy()
    # A trace of ridge, the size of the rounding, settles the weights of dependent columns.
    diagonal = np.einsum("ii->i", normal)
    diagonal *= 1 + (1e-11 if architecture.float64 else 1e-7)
    diagonal += l2 / (2 * problem.output_scale) + (diagonal == 0)
    _core.solve_positive(normal, weights)
    if not architecture.bias:
        return np.ravel(weights.T)
    return np.append(weights.T, means[inputs:] - np.einsum("oi,i->o", weights, means[:inputs]))
