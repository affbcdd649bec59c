"""Reading the offsets that are added to a model's outputs."""

from typing import Any

import numpy as np

from .arrays import Floats, check_finite, to_numpy
from .targets import Coding


def read_offsets(
    given: Any, rows: int, coding: Coding, outputs: int, name: str = "offset"
) -> Floats | None:
    """A row of `outputs` offsets for each row, from one number, one a row, or one an output."""
    if given is None:
        return None
    try:
        offsets = to_numpy(given).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold a number for each row: {error}") from None
    if offsets.shape not in ((), (rows,), (rows, 1), (rows, outputs)):
        shapes = f"({rows},)" + f" or ({rows}, {outputs})" * (outputs > 1)
        raise ValueError(f"{name} must be one number or have shape {shapes}, not {offsets.shape}")
    if offsets.ndim < 2:
        offsets = np.broadcast_to(offsets, rows)
    check_finite(offsets, name)
    offsets = offsets.reshape(rows, *offsets.shape[1:] or (1,))
    if coding.form in ("labels", "one_hot") and offsets.shape[1] < outputs:
        if outputs == 2:  # as decision_function, it is the second class's lead over the first
            return np.hstack([np.zeros_like(offsets), offsets])
        if offsets.any():
            raise ValueError(
                f"The same {name} on every class would change no probability. Give it the shape "
                f"({rows}, {outputs})."
            )
    return np.broadcast_to(offsets, (rows, outputs))
