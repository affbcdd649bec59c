"""How a table's columns become the terms that a model sees. It is part of the fitted value."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import _core
from ..arrays import Array, Floats
from .column import Unit
from .levels import with_aliases


class Number(NamedTuple):
    """A term for the value, in which a gap takes the column's mean; then any term for gaps.

    With `knots`, the value's one term gives way to one for each knot. That is 1 at its knot, falls
    linearly to 0 at the knots on either side, and stays level beyond the first and the last. So its
    weight is the curve's height at that knot. Of only two knots, the first has no term.
    """

    unit: Unit = "number"
    marks_gaps: bool = False
    knots: Floats | None = None

    @property
    def heights(self) -> Floats | None:
        """The knots that have a term."""
        return self.knots[1:] if self.knots is not None and len(self.knots) == 2 else self.knots

    @property
    def width(self) -> int:
        return (1 if self.heights is None else len(self.heights)) + self.marks_gaps


class Category(NamedTuple):
    """An indicator for each level. A column that held only gaps is a category too."""

    levels: Array  # objects, sorted; then None, if there were gaps
    weights: Floats  # of each level's rows

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def shares(self) -> Floats:
        """The terms' means, which a level that was never seen takes as its values."""
        return self.weights / (float(self.weights.sum()) or 1.0)

    @property
    def empty(self) -> bool:
        return self.levels[0] is None


Rule: TypeAlias = Number | Category
PLAIN = Number()


@dataclass(frozen=True, eq=False)
class Encoding:
    """The terms come in the columns' order. To keep wide tables cheap, `PLAIN` is not stored."""

    rules: dict[int, Rule]  # by column
    means: Floats  # of each column's numbers; 0 for a category
    weights: Floats  # of the rows behind each mean
    float64: bool
    narrow: bool = False  # whether the terms are float32 even so; binned ones lie between 0 and 1

    @property
    def float64_terms(self) -> bool:
        return self.float64 and not self.narrow

    @property
    def columns(self) -> int:
        return len(self.means)

    @property
    def terms(self) -> int:
        return int(self.starts[-1])

    @property
    def is_sound(self) -> bool:
        """Whether each column has a term for its value, as one that was read from a file must."""
        gap_terms = self.layout[0][:, 1] >= 0
        return bool((np.diff(self.starts) > gap_terms).all())

    def rule(self, column: int) -> Rule:
        return self.rules.get(column, PLAIN)

    def terms_of(self, column: int) -> slice:
        return slice(*self.starts[column : column + 2].tolist())

    @cached_property
    def starts(self) -> Array:
        """Each column's first term, and then the number of terms."""
        widths = np.ones(self.columns, np.int64)
        widths[list(self.rules)] = [rule.width for rule in self.rules.values()]
        return np.append(0, widths.cumsum())

    @cached_property
    def categories(self) -> dict[int, Category]:
        return {at: rule for at, rule in sorted(self.rules.items()) if isinstance(rule, Category)}

    @cached_property
    def level_terms(self) -> dict[int, dict[Any, int]]:
        """For each category, the term of each of its levels, and of their aliases."""
        return {
            at: with_aliases({x: term for term, x in enumerate(rule.levels, int(self.starts[at]))})
            for at, rule in self.categories.items()
        }

    @cached_property
    def layout(self) -> tuple[Array, Floats, Floats]:
        """The `layout`, `fills` and `knots` of `_core.lower_table`."""
        layout = np.zeros((self.columns, 4), np.int32)
        knots: list[float] = []
        layout[:, 0], layout[:, 1] = self.starts[:-1], -1
        for at, rule in self.rules.items():
            if isinstance(rule, Category):
                layout[at, 0] = -1
                continue
            if rule.marks_gaps:
                layout[at, 1] = self.starts[at + 1] - 1
            if rule.knots is not None:
                layout[at, 2:] = len(knots), len(knots) + len(rule.knots)
                knots += rule.knots.tolist()
        return layout, self.means, np.array(knots)

    @cached_property
    def sparse(self) -> bool:
        """Whether the rows take less memory that way. A column has one entry, or two with bins."""
        layout, size = self.layout[0], 8 if self.float64_terms else 4
        entries = self.columns + int(np.count_nonzero(layout[:, 3] - layout[:, 2] > 2))
        return entries * (size + 4) < self.terms * size

    @property
    def gap_row(self) -> Floats:
        """The terms of each column of numbers, in a row of gaps; 0 for the categories."""
        cells = np.where(self.layout[0][:, 0] < 0, -1, np.nan)[None]
        [row], _ = _core.lower_table(cells, {}, 1, *self.layout, self.terms, True, True)
        return np.asarray(row)

    def names(self, columns: Sequence[str]) -> list[str]:
        """A name for each term, from those of the columns."""
        names = []
        for at, column in enumerate(columns):
            rule, missing = self.rule(at), f"{column} is missing"
            if isinstance(rule, Category):
                names += [missing if x is None else f"{column}={x}" for x in rule.levels]
                continue
            if rule.heights is None:
                names.append(column)
            else:
                names += [f"{column} at {knot}" for knot in _spelt(rule.heights, rule.unit)]
            names += [missing] * rule.marks_gaps
        return names

    def places_in(self, earlier: Encoding) -> Array:
        """For each term, the same one of an earlier encoding of these columns, or -1."""
        places = np.repeat(earlier.starts[:-1], np.diff(self.starts))
        for at in self.rules.keys() | earlier.rules.keys():
            first = int(earlier.starts[at])
            known = {key: term for term, key in enumerate(_term_keys(earlier.rule(at)), first)}
            places[self.terms_of(at)] = [known.get(key, -1) for key in _term_keys(self.rule(at))]
        return places


def _term_keys(rule: Rule) -> list[Hashable]:
    """What stays the same about each term as an encoding grows. End knots move outwards."""
    if isinstance(rule, Category):
        return list(rule.levels)
    keys: list[Hashable] = [("value",)]
    if rule.knots is not None:
        keys = [("first",), *(("knot", knot) for knot in rule.knots[1:-1]), ("last",)]
        keys = keys if len(rule.knots) > 2 else [("last",) if len(rule.knots) == 2 else ("only",)]
    return keys + [None] * rule.marks_gaps


def as_dates(days: Floats) -> Array:
    return np.rint(days * 86400).astype("datetime64[s]")


def _spelt(knots: Floats, unit: Unit) -> list[str]:
    if unit == "date":
        return list(map(str, np.datetime_as_string(as_dates(knots), unit="auto")))
    short = [f"{knot:g}" for knot in knots]
    return short if len(set(short)) == len(short) else list(map(repr, knots.tolist()))
