"""Pictures of models and of their data. Needs Matplotlib: ``pip install "fastlin[plot]"``.

Each function draws on `ax`, or else on a new figure. It returns the figure and never shows it.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('fastlin.plot needs Matplotlib: pip install "fastlin[plot]"')
    raise

from ._curves import history, probability_curve
from ._effects import effects
from ._images import samples, weights
from ._penalties import path

__all__ = ["effects", "history", "path", "probability_curve", "samples", "weights"]
