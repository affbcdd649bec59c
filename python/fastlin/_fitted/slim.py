"""A fitted value cut down to what prediction needs, for ``save(resumable=False)``."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from .predictor import Predictor, Scaling
from .state import Fitted, History, Seen

_SMALL_BYTES = 1024  # of weights, beside which the header counts for more
_SMALL_SHARE = 1 / 6  # of the weights, that the scaling may take


def slimmed(fitted: Fitted) -> Fitted:
    seen, encoding = fitted.seen, fitted.encoding
    return fitted._replace(
        predictor=_compact(fitted.predictor),
        seen=Seen(seen.rows, seen.weight, None, None, seen.rules, seen.typical_weight),
        history=History(),
        progress=None,
        encoding=encoding and replace(encoding, weights=np.empty(0)),
        resumable=False,
    )


def _compact(predictor: Predictor) -> Predictor:
    """In the precision of the fit, and with the features' scaling folded in where that is large.

    With few outputs, a column's shift and scale take more room than its weights.
    """
    architecture, scaling, targets = predictor.architecture, predictor.features, predictor.targets
    if predictor.parameters.nbytes <= _SMALL_BYTES:
        return predictor
    real = np.float64 if architecture.float64 else np.float32
    parameters = predictor.parameters.astype(real, copy=False)
    if scaling and 2 * scaling.shift.nbytes > _SMALL_SHARE * parameters.nbytes:
        if scaling.can_fold:
            targets = targets if architecture.float64_outputs else None
            parameters, scaling = predictor.expressed(None, targets).astype(real), None
        elif scaling.in_range and architecture.linear:
            return _folded_in_float64(predictor, scaling, real)
    return type(predictor)(architecture, parameters, scaling, targets, predictor.row_shape)


def _folded_in_float64(predictor: Predictor, scaling: Scaling, real: DTypeLike) -> Predictor:
    """For columns far from zero, whose products cancel against the intercepts.

    The intercepts are worked out for the weights as they were rounded, and are kept in float64 as
    the targets' shift. The sums are then taken in float64 too.
    """
    architecture, parameters = predictor.architecture, predictor.expressed(None, None).astype(real)
    [(weights, _)], [(_, centred)] = architecture.split(parameters), predictor.layers()
    assert centred is not None
    intercepts = centred - np.einsum("i,io->o", scaling.shift, weights)
    parameters[weights.size :] = 0
    return Predictor(
        architecture._replace(float64_outputs=True),
        parameters,
        None,
        Scaling(intercepts, np.ones_like(intercepts)),
        predictor.row_shape,
    )
