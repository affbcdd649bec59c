"""A linear model's effects with their uncertainty, and how they print."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from ..._inputs.arrays import Array, Floats

_FIELDS = ("estimate", "std_error", "p_value", "lower", "upper")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What ``model.summary`` returns. It prints as a table.

    Attributes
    ----------
    names : ndarray of str
        The terms, with "intercept" first.
    estimate, std_error, p_value, lower, upper : ndarray
        In raw units, with the terms along the last axis. With several `outputs` they have a row for
        each. All but the estimate are NaN for a term that the data cannot settle.
    outputs : ndarray or None
        The targets or labels, or the classes that are each compared with the first.
    dispersion : float or ndarray
        The estimated variance factor, or 1 where the family has none.
    collinear, separating : list of str
        The terms that depend on others, and those that separate the classes.
    notes : list of str
        What a reader should know of these figures.
    """

    title: str
    names: Array
    estimate: Floats
    std_error: Floats
    p_value: Floats
    lower: Floats
    upper: Floats
    outputs: Array | None
    level: float
    dispersion: float | Floats
    ratio: str | None  # what exp(estimate) is called, if it has a meaning
    collinear: list[str]
    separating: list[str]
    notes: list[str]

    def to_pandas(self) -> Any:
        """A frame with a row for each term, or for each output and term."""
        import pandas as pd

        index: Any = pd.Index(self.names, name="term")
        if self.outputs is not None:
            index = pd.MultiIndex.from_product([self.outputs, index], names=["output", "term"])
        columns = {name.replace(" ", "_"): values.ravel() for name, values in self._columns()}
        return pd.DataFrame(columns, index=index)

    def __repr__(self) -> str:
        rows = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        return "\n".join([self.title, "", *lines, *[""] * bool(self.notes), *self.notes])

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, *rows = self._cells()
        return (
            f"<table><caption>{escape(self.title)}</caption><thead>{line(header, 'th')}</thead>"
            f"<tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table>"
            + "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        )

    def _columns(self) -> Iterator[tuple[str, Floats]]:
        yield from ((name, getattr(self, name)) for name in _FIELDS)
        if self.ratio:
            with np.errstate(over="ignore"):
                ratios = np.exp(self.estimate)
            yield self.ratio, ratios

    def _cells(self) -> list[list[str]]:
        tail = 100 * (1 - self.level) / 2
        titles = {"lower": f"{tail:g}%", "upper": f"{100 - tail:g}%"}
        columns = dict(self._columns())
        names = [name if name.isprintable() else repr(name) for name in self.names]
        if self.outputs is not None:
            names = [f"{output}: {name}" for output in self.outputs for name in names]
        figures = np.column_stack([values.ravel() for values in columns.values()])
        return [
            ["", *(titles.get(name, name.replace("_", " ")) for name in columns)],
            *([name, *(f"{x:.4g}" for x in row)] for name, row in zip(names, figures, strict=True)),
        ]
