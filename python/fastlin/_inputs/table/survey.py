"""Learning an encoding. Each rank surveys its own rows, and all agree on one from the surveys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import _core
from ..arrays import Floats
from ..frames import is_frame
from .column import Codes, Unit
from .encoding import Category, Encoding, Number, Rule
from .knots import Ordered, choose_knots, in_order
from .levels import merged
from .table import Table, infinity_in, numbers_of
from .text import check_text, is_gap_mark


class Amounts(NamedTuple):
    """What a column of numbers held, beyond its mean."""

    unit: Unit = "number"
    gap_weight: float = 0.0
    ordered: Ordered | None = None  # for bins


class Tally(NamedTuple):
    """What a column of levels held, or one of gaps alone."""

    weights: dict[Any, float]  # by level; None stands for the gaps
    text_rows: int = 0  # the cells that are not gaps; 0 for a category type, which is not checked


Finding: TypeAlias = Amounts | Tally


class Survey(NamedTuple):
    findings: dict[int, Finding]  # a column that is left out held plain numbers
    means: Floats
    weights: Floats
    float64: bool
    finite: bool  # whether the table is known to hold no gap and no infinity


def survey(
    table: Table, weights: Floats | None, earlier: Encoding | None, bins: int | None, shared: bool
) -> Survey:
    """Rows of weight zero count for nothing. A `shared` survey is kept small, for other ranks."""
    whole, float64 = table.whole, table.float64
    if whole and bins is None and not (earlier and earlier.rules):
        data = _core.Dataset(whole.readable_from(-1), float64=float64, weights=weights)
        means = _core.column_statistics(data)[1].copy()
        if _core.all_finite(means):
            total = float(table.shape[0] if weights is None else weights.sum())
            return Survey({}, means, np.full(len(means), total), float64, True)
    if whole and not is_frame(table.source):
        whole.check_finite(table.name)
    table = table.by_columns()
    means, totals = np.zeros((2, table.shape[1]))

    def examine(at: int) -> Finding:
        column, rule = table.columns[at], earlier and earlier.rule(at)
        if isinstance(rule, Number):
            column = numbers_of(table, at, column, rule)
        if isinstance(column, Codes):
            return _tally(column, weights)
        values = column.values
        totals[at], gap_weight, means[at], infinite = _core.tally_numbers(values, weights)
        if infinite:
            raise infinity_in(table, at, values)
        if not totals[at]:
            return Tally({None: gap_weight})
        return Amounts(column.unit, gap_weight, in_order(values, weights, shared) if bins else None)

    examined = enumerate(map(examine, range(len(means))))
    findings = {at: found for at, found in examined if bins or found != Amounts()}
    return Survey(findings, means, totals, float64, False)


def _tally(column: Codes, weights: Floats | None) -> Tally:
    totals = counts = _core.tally_codes(column.codes, len(column.values), weights)
    if weights is not None and not column.declared:
        counts = _core.tally_codes(column.codes, len(column.values), None)
    tally: defaultdict[Any, float] = defaultdict(float)
    rows = 0
    values = None, *column.values
    for value, weight, count in zip(values, totals.tolist(), counts.tolist(), strict=True):
        if weight:
            tally[value] += weight
            rows += int(count) * (value is not None)
    return Tally(dict(tally), 0 if column.declared else rows)


def agree(
    surveys: Sequence[Survey],
    earlier: Encoding | None,
    bins: int | None,
    table: Table,
    *,
    robust_ends: bool,
) -> Encoding:
    """The encoding of the surveyed rows, and of those that `earlier` was made from."""
    parts: list[Survey | Encoding] = [*surveys, *([earlier] if earlier else [])]
    # Averaging the differences from the heaviest part keeps a mean exact where all parts share it.
    stacked, weights = np.array([(part.means, part.weights) for part in parts]).swapaxes(0, 1)
    totals: Floats = weights.sum(axis=0)
    means = stacked[weights.argmax(axis=0), np.arange(len(totals))]
    means += ((stacked - means) * weights).sum(axis=0) / np.where(totals, totals, 1)

    rules: dict[int, Rule] = {}
    special = set(earlier.rules if earlier else ()).union(*(each.findings for each in surveys))
    for at in sorted(special):
        before, name = earlier.rule(at) if earlier else None, partial(table.describe, at)
        findings = [each.findings.get(at, Amounts()) for each in surveys]
        if isinstance(before, Number) or any(isinstance(found, Amounts) for found in findings):
            rule = rules[at] = _number(findings, before, bins, robust_ends, name)
            if earlier and isinstance(before, Number) and before.marks_gaps:
                means[at] = earlier.means[at]  # the gaps' weight was learnt beside this value
            if rule.knots is None and rule == Number():
                del rules[at]
        else:
            rules[at] = _category(findings, before, name)
    return Encoding(rules, means, totals, any(part.float64 for part in parts))


def _number(
    findings: list[Finding],
    before: Rule | None,
    bins: int | None,
    robust_ends: bool,
    name: Callable[[], str],
) -> Number:
    amounts = [found for found in findings if isinstance(found, Amounts)]
    tallies = [found.weights for found in findings if isinstance(found, Tally)]
    if isinstance(before, Category):
        tallies.append(dict(zip(before.levels, before.weights, strict=True)))
        before = None
    kinds = {each.unit for each in (*amounts, before) if each}
    levels = [level for tally in tallies for level in tally if level is not None]
    if levels or len(kinds) > 1:
        other = f"levels such as {levels[0]!r}" if levels else f"{max(kinds)}s"
        raise ValueError(
            f"{name()} holds {min(kinds)}s in one part of the rows and {other} in another. Give it "
            "the same type in all."
        )
    gaps = any(found.gap_weight for found in amounts) or any(t.get(None) for t in tallies)
    knots = before.knots if before else None
    ordered = [found.ordered for found in amounts if found.ordered]
    if bins and ordered and (before is None or knots is not None):
        knots = choose_knots(ordered, bins, knots, robust_ends)
    return Number(kinds.pop(), gaps or bool(before and before.marks_gaps), knots)


def _category(
    findings: list[Finding], before: Category | None, name: Callable[[], str]
) -> Category:
    tallies = [found for found in findings if isinstance(found, Tally)]
    weights: defaultdict[Any, float] = defaultdict(float)
    for tally in tallies:
        for level, weight in tally.weights.items():
            weights[level] += weight
    known = dict(zip(before.levels, before.weights, strict=True)) if before else {}
    rows = sum(tally.text_rows for tally in tallies)
    if rows and all(map(is_gap_mark, known)):  # a stream is judged by its first real cells
        check_text({**known, **weights}, rows, name())
    weights = merged(weights, list(known))
    for level, weight in known.items():
        weights[level] += weight
    levels = [level for level in weights if level is not None]
    try:
        levels.sort()
    except TypeError:
        levels.sort(key=lambda level: (type(level).__name__, str(level)))
    if weights.get(None) or not levels:
        levels.append(None)
    return Category(np.fromiter(levels, dtype=object), np.array([weights[x] for x in levels]))
