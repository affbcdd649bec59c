"""Standard errors, tests and intervals for a linear model's weights."""

from .standard_errors import Weighting
from .summarize import summarize
from .summary import Summary

__all__ = ["Summary", "Weighting", "summarize"]
