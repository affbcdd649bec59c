"""The graph's inputs, and their product with a first layer.

The row of terms is never written out, since a category may have many thousands of levels. Each kind
of term has its own way to the product, and the parts are added.
"""

import unicodedata
from collections import Counter
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._fitted.predictor import Scaling
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats
from .._inputs.table.encoding import Category, Encoding, Number
from .._inputs.table.levels import canonical
from .graph import Graph

_UNITS = {
    "number": "A number.",
    "date": "Days since 1970 began in UTC.",
    "duration": "A duration in days.",
}
_EXACT_IN_FLOAT64 = 2**53


def input_names(fitted: Fitted) -> list[str]:
    if fitted.feature_names is None:
        return ["X"]
    names = [str(label) or "_" for label in fitted.feature_names]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"ONNX inputs need distinct names, but {count} columns are {name!r}")
    return names


def takes_float64(fitted: Fitted) -> bool:
    encoding = fitted.encoding
    return encoding.float64 if encoding else fitted.predictor.architecture.float64


def _plain_encoding(columns: int) -> Encoding:
    return Encoding({}, np.zeros(columns), np.empty(0), False)


class _Levels(NamedTuple):
    terms: slice
    shares: Floats
    places: str  # each row's level, or one past the last for a level that the fit never saw


class Terms:
    """Adds the inputs, and the nodes that all members share."""

    def __init__(self, graph: Graph, fitted: Fitted) -> None:
        self._graph, predictor = graph, fitted.predictor
        count, self._scaled = predictor.architecture.widths[0], predictor.features is not None
        self._scaling = predictor.features or Scaling.identity(count)
        self._encoding = encoding = fitted.encoding or _plain_encoding(count)
        self._given = np.float64 if takes_float64(fitted) else np.float32
        self._categories: list[_Levels] = []

        # The columns of numbers, which the matrix `_numbers` holds.
        self._rules = {
            at: rule
            for at in range(encoding.columns)
            if isinstance(rule := encoding.rule(at), Number)
        }
        if fitted.feature_names is None:
            shape = (encoding.columns,) if encoding.rules else predictor.row_shape
            rows = graph("Flatten", graph.input("X", self._given, shape, "Raw features."), axis=1)
            self._numbers, self._gaps = graph.cast(rows, graph.real), ""
        else:
            self._read_frame(input_names(fitted), fills=fitted.encoding is not None)
        self._values, self._value_terms = self._standardized_values()
        self._ramps, self._curves = self._ramps_between_knots()
        self._marks, self._mark_terms = self._marks_of_gaps()

    def times(self, weights: Floats, intercepts: Floats) -> str:
        """A first layer's outputs, from its weights on the standardised terms."""
        graph, (shift, scale) = self._graph, self._scaling
        parts = []
        if self._values:
            parts.append(graph("MatMul", self._values, graph.reals(weights[self._value_terms])))

        # The other terms lie between 0 and 1, so their scaling can be folded in with no loss.
        raw, bounded = weights * scale[:, None], np.ones(len(weights), bool)
        bounded[self._value_terms] = False
        intercepts = intercepts - shift[bounded] @ raw[bounded]
        if self._marks:
            parts.append(graph("MatMul", self._marks, graph.reals(raw[self._mark_terms])))
        rises = []
        for terms, knots in self._curves:
            heights = np.vstack([np.zeros((knots - len(terms), raw.shape[1])), raw[terms]])
            intercepts = intercepts + heights[0]
            rises.append(np.diff(heights, axis=0))
        if self._ramps:
            parts.append(graph("MatMul", self._ramps, graph.reals(np.vstack(rises))))
        for own, shares, places in self._categories:
            table = np.vstack([raw[own], shares @ raw[own]])
            parts.append(graph("Gather", graph.reals(table), places, axis=0))
        return graph("Add", graph.total(parts), graph.reals(intercepts))

    def _read_frame(self, names: list[str], *, fills: bool) -> None:
        graph, encoding, numbers = self._graph, self._encoding, []
        for at, name in enumerate(names):
            rule = encoding.rule(at)
            if isinstance(rule, Category):
                places = _read_levels(graph, name, rule)
                self._categories.append(_Levels(encoding.terms_of(at), rule.shares, places))
            else:
                column = graph.input(name, self._given, [1], f"{_UNITS[rule.unit]} NaN is a gap.")
                numbers.append(column)
        self._numbers = self._gaps = ""
        if numbers:
            self._numbers = graph.cast(graph("Concat", *numbers, axis=1), graph.real)
        if numbers and fills:
            self._gaps, means = graph("IsNaN", self._numbers), encoding.means[list(self._rules)]
            self._numbers = graph("Where", self._gaps, graph.reals(means), self._numbers)

    def _standardized_values(self) -> tuple[str, Array]:
        """The numbers that have no curve. They are centred first, or the product would cancel."""
        graph, plain = self._graph, np.array([r.knots is None for r in self._rules.values()], bool)
        terms = self._encoding.starts[list(self._rules)][plain]
        if not plain.any():
            return "", terms
        values = self._numbers
        if not plain.all():
            values = graph.columns(values, np.flatnonzero(plain))
        if self._scaled:
            shift, scale = (graph.reals(part[terms]) for part in self._scaling)
            values = graph("Mul", graph("Sub", values, shift), scale)
        return values, terms

    def _ramps_between_knots(self) -> tuple[str, list[tuple[Array, int]]]:
        """For each interval, a ramp from 0 to 1; and each curve's terms and number of knots."""
        graph, curves, places, starts, lengths = self._graph, [], [], [], []
        for place, (at, rule) in enumerate(self._rules.items()):
            if rule.knots is not None:
                terms = self._encoding.starts[at] + np.arange(rule.width - rule.marks_gaps)
                curves.append((terms, len(rule.knots)))
                places += [place] * (len(rule.knots) - 1)
                starts.append(rule.knots[:-1])
                lengths.append(np.diff(rule.knots))
        if not places:
            return "", curves
        ramps = graph("Sub", graph.columns(self._numbers, places), graph.reals(np.hstack(starts)))
        ramps = graph("Div", ramps, graph.reals(np.hstack(lengths)))
        return graph("Clip", ramps, graph.reals(0), graph.reals(1)), curves

    def _marks_of_gaps(self) -> tuple[str, Array]:
        marked = np.array([rule.marks_gaps for rule in self._rules.values()], bool)
        terms = self._encoding.starts[1:][list(self._rules)][marked] - 1
        if not (marked.any() and self._gaps):
            return "", terms
        marks = self._graph.cast(self._gaps, self._graph.real)
        return self._graph.columns(marks, np.flatnonzero(marked)), terms


def _read_levels(graph: Graph, name: str, rule: Category) -> str:
    """Add a category's input, in a type that can hold its levels, and look its cells up."""
    places: dict[Any, int] = {level: place for place, level in enumerate(rule.levels)}
    gap, dtype = places.pop(None, None), np.dtype(object)
    if all(map(_fits_float64, places)):
        dtype, doc = np.dtype(np.float64), "A numbered level. NaN is a gap."
        places |= {} if gap is None else {np.nan: gap}
    else:
        doc = "A level, as text. The empty string is a gap."
        exact = {str(x): at for x, at in places.items()}
        # A graph can neither trim nor normalise text, so the usual spellings are all keys.
        places = {
            unicodedata.normalize(form, canonical(text)): at
            for text, at in exact.items()
            for form in ("NFC", "NFD")
        } | exact
        places |= {} if gap is None else {"": gap}
    cells = graph("Squeeze", graph.input(name, dtype, [1], doc), np.array([1]))
    return graph.look_up(cells, np.array(list(places), dtype), list(places.values()), rule.width)


def _fits_float64(level: Any) -> bool:
    return isinstance(level, (Real, np.bool_)) and abs(float(level)) < _EXACT_IN_FLOAT64
