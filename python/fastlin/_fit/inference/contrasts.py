"""The effects that a summary states, as combinations of a linear model's weights."""

from typing import NamedTuple

import numpy as np

from ..._fitted.effects import term_names
from ..._fitted.state import Fitted
from ..._inputs.arrays import Array, Floats
from ..._inputs.table.encoding import Category


class Contrasts(NamedTuple):
    names: list[str]
    matrix: Floats  # a row for each name; a column for each term, and then for any intercept
    stated: Array  # each row's own column: all but those of the references
    references: list[str]


def contrasts_of(fitted: Fitted, means: Floats) -> Contrasts:
    """A category's levels, and a curve's knots, are stated against the one with the most weight."""
    bias, names = fitted.predictor.architecture.bias, term_names(fitted)
    terms = len(names)
    matrix, references = np.eye(terms + bias), []
    carriers = slice(terms, terms + 1) if bias else None  # the terms that sum to 1 in every row
    for group in _groups(fitted):
        if carriers is None:
            carriers = group
            continue
        reference = group.start + int(means[group].argmax())
        matrix[group, reference] -= 1
        matrix[carriers, reference] += 1
        references.append(reference)
    stated = np.roll(np.delete(np.arange(terms + bias), references), int(bias))
    names.append("intercept")
    return Contrasts(
        [names[at] for at in stated], matrix[stated], stated, [names[at] for at in references]
    )


def _groups(fitted: Fitted) -> list[slice]:
    """Runs of terms that sum to 1 in every row."""
    encoding, groups = fitted.encoding, []
    for column, rule in sorted(encoding.rules.items()) if encoding else ():
        assert encoding
        own = encoding.terms_of(column)
        if isinstance(rule, Category):
            groups.append(own)
        elif rule.knots is not None and len(rule.knots) != 2:
            groups.append(slice(own.start, own.stop - rule.marks_gaps))
    return groups
