"""Turning a table into the rows of terms that its encoding describes."""

import warnings
from typing import Any

import numpy as np

from ... import _core
from ..arrays import Array
from ..features import Blend, Features
from ..frames import is_frame
from .column import Codes, Numbers
from .encoding import Encoding, Number
from .levels import canonical
from .table import Table, infinity_in, numbers_of

_INFINITY = 2  # among `_core.lower_table`'s findings; the other is a gap


def encode(
    table: Table, encoding: Encoding, *, surveyed: bool = False, finite: bool = False
) -> Features:
    """The table's rows of terms. A table that is all plain numbers is left as it is.

    `surveyed` says that the encoding was learnt from this table, so that anything new to it is in
    a row of weight zero. `finite` says that the table is known to hold no gap and no infinity.
    """
    whole, rows = table.whole, table.shape[0]
    if whole and not encoding.rules:
        if finite or not is_frame(table.source):
            return whole
        if _core.all_finite(whole.matrix[0] if whole.sparse else whole.matrix):
            return whole
    elif whole and not (surveyed or is_frame(table.source)):
        whole.check_finite(table.name)
    float64 = encoding.float64_terms if encoding.rules else table.float64
    table = table.by_columns()

    # If any level is new, each category gets a further term for those: see `Features.blends`.
    blend_terms = {at: term for term, at in enumerate(encoding.categories, encoding.terms)}
    cells, lookups, blended = [], {}, False
    for at, column in enumerate(table.columns):
        rule = encoding.rule(at)
        if isinstance(rule, Number):
            cells.append(numbers_of(table, at, column, rule).values)
            continue
        if isinstance(column, Numbers):  # where the fit saw only gaps
            column = Codes(-np.isnan(column.values).view(np.int8), [0.0])
        unseen = -1 if surveyed else blend_terms[at]
        terms = _level_terms(table, at, column, encoding.level_terms[at], unseen)
        if not surveyed and unseen in terms[not column.has_gap_code :]:
            blended |= _has_unseen_rows(table, at, column, np.equal(terms, unseen))
        cells.append(column.codes)
        lookups[at] = np.array(terms, np.int32)

    blends: tuple[Blend, ...] = ()
    if blended:
        categories = encoding.categories.items()
        blends = tuple(Blend(encoding.terms_of(at), rule.shares) for at, rule in categories)
    width = encoding.terms + len(blends)
    matrix, findings = _core.lower_table(
        cells, lookups, rows, *encoding.layout, width, float64, not encoding.sparse
    )
    if any(findings):
        _report(table, encoding, cells, findings, warn=not surveyed)
    return Features(matrix, (rows, encoding.terms), float64, blends=blends)


def _level_terms(
    table: Table, at: int, column: Codes, known: dict[Any, int], unseen: int
) -> list[int]:
    """The term for each code, from -1 on."""
    values = None, *column.values
    try:
        return [known[x] if x in known else known.get(canonical(x), unseen) for x in values]
    except TypeError as error:
        raise table.unreadable(at, error) from None


def _has_unseen_rows(table: Table, at: int, column: Codes, unseen: Array) -> bool:
    """Whether any row has one of the `unseen` codes. It warns if they are gaps, or most rows."""
    if not unseen[1:].any() and column.codes.min(initial=0) >= 0:
        return False
    counts = _core.tally_codes(column.codes, len(column.values), None) * unseen
    values, used = [None, *column.values], np.flatnonzero(counts).tolist()
    new = [code for code in used if values[code] is not None]
    if len(new) < len(used):
        _warn(table, at, "has gaps, but had none in the fit. They get its average effect.")
    if counts[new].sum() > table.shape[0] / 2:
        problem = f"holds mostly levels that were unseen in the fit, such as {values[new[0]]!r}"
        _warn(table, at, f"{problem}. They get its average effect.")
    return bool(used)


def _report(
    table: Table, encoding: Encoding, cells: list[Array], findings: bytes, *, warn: bool
) -> None:
    for at, found in enumerate(findings):
        if found & _INFINITY:
            raise infinity_in(table, at, cells[at])
    for at, found in enumerate(findings):
        if warn and found and isinstance(rule := encoding.rule(at), Number) and not rule.marks_gaps:
            _warn(table, at, "has gaps, but had none in the fit. They take its mean.")


def _warn(table: Table, at: int, problem: str) -> None:
    warnings.warn(f"{table.describe(at)} {problem}", UserWarning, stacklevel=2)
