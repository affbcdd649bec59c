"""The same descent by fastlin and by each peer's loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.contest import Contender, Contest, relative_error
from benchmarks.descent import Descent, Layers, Problem, fitted_layers, pose
from benchmarks.options import Options


def peer_loops(problem: Problem, options: Options) -> dict[str, Callable[[], Layers]]:
    loops = {}
    if not options.on_gpu:
        from benchmarks.loops.numpy_loop import numpy_loop

        loops["NumPy"] = numpy_loop(problem)
    if scipy.sparse.issparse(problem.X):
        return loops
    if options.has("torch"):
        from benchmarks.loops.torch_loop import torch_loop

        loops["PyTorch"] = torch_loop(problem, options)
        if problem.descent.precision == "bf16":
            loops["PyTorch autocast"] = torch_loop(problem, options, autocast=True)
        if options.on_gpu:
            loops["PyTorch graph"] = torch_loop(problem, options, graph=True)
    if options.has("jax"):
        from benchmarks.loops.jax_loop import jax_loop

        loops["JAX"] = jax_loop(problem)
    return loops


def fastlin_fit(
    name: str, descent: Descent, given: Any, X: Any, y: np.ndarray, **settings: Any
) -> Contender:
    """`given` is what `fit` gets, and X the same numbers as a NumPy or SciPy array."""
    return Contender(
        name,
        lambda: descent.estimator(**settings).fit(given, y),
        lambda model: descent.loss(fitted_layers(model), X, y),
    )


def descent_contest(
    descent: Descent,
    X: Any,
    y: np.ndarray,
    options: Options,
    given: Any = None,
    laid_out: Any = None,
) -> Contest:
    """The same fit by fastlin and by each peer. X is float32 or float64.

    To give the same numbers in another type or layout, pass fastlin's as `given` and the peers' as
    `laid_out`.
    """
    given = options.place(X) if given is None else given
    problem = pose(descent, X if laid_out is None else laid_out, y, X.dtype)
    peers = [
        Contender(name, loop, lambda layers: descent.loss(layers, X, y))
        for name, loop in peer_loops(problem, options).items()
    ]
    # Rounding flips a few ReLUs, and the runs drift apart from there.
    tolerance = 2e-2 if descent.precision != "full" else 2e-3 if descent.hidden else 1e-4
    ours = fastlin_fit("fastlin", descent, given, X, y)
    return Contest([ours], peers, relative_error, tolerance, units=descent.epochs)
