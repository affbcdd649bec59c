"""Moving a fitted value to another encoding of its columns, as when levels come late."""

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.statistics import ColumnStatistics
from .._inputs.table.encoding import Encoding
from .predictor import Predictor, Scaling
from .state import Fitted
from .used_columns import widened


def with_encoding(fitted: Fitted, encoding: Encoding) -> Fitted:
    """A new term starts with no weight, and counts as having been constant in the earlier rows."""
    earlier = fitted.encoding
    assert earlier
    places = encoding.places_in(earlier)
    if np.array_equal(places, np.arange(earlier.terms)):
        return fitted
    fitted, new = widened(fitted), places < 0
    predictor, seen, progress = fitted.predictor, fitted.seen, fitted.progress
    inputs, *widths = predictor.architecture.widths

    def moved(values: Array, axis: int, fill: float | Floats = 0) -> Array:
        taken = np.moveaxis(values.take(places, axis), axis, -1)
        taken[..., new] = fill
        return np.moveaxis(taken, -1, axis)

    def moved_layers(flat: Array) -> Array:
        leading, size = flat.shape[:-1], inputs * widths[0]
        first = moved(flat[..., :size].reshape(*leading, inputs, widths[0]), -2)
        return np.append(first.reshape(*leading, len(places) * widths[0]), flat[..., size:], -1)

    statistics, products = seen.features, seen.products
    if statistics:
        constants = np.zeros(encoding.terms)
        for at in earlier.categories.keys() - encoding.categories.keys():  # gaps alone, until now
            constants[encoding.terms_of(at)] = encoding.gap_row[encoding.terms_of(at)]
        added = ColumnStatistics.of_constants(constants[new], statistics.weight)
        statistics = ColumnStatistics(np.ascontiguousarray(moved(statistics.table, 1, added.table)))
    if products is not None:
        products = moved(np.append(moved(products[:, :inputs], 1), products[:, inputs:], 1), 0)
    scaling = predictor.features
    predictor = Predictor(
        predictor.architecture._replace(widths=(encoding.terms, *widths)),
        moved_layers(predictor.parameters),
        scaling and Scaling(moved(scaling.shift, 0), moved(scaling.scale, 0, 1)),
        predictor.targets,
        (encoding.terms,),
    )
    return fitted._replace(
        predictor=predictor,
        seen=seen._replace(features=statistics, products=products),
        progress=progress and progress._replace(state=moved_layers(progress.state)),
        encoding=encoding,
    )
