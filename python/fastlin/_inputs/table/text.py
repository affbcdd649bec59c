"""Telling text that names categories from text that would make a wrong model as categories."""

import re
from collections.abc import Mapping
from typing import Any

_NEARLY_ALL = 0.9
_FEWEST_ROWS = 20  # below which cells may all be distinct by chance
_MOST_NAMED_AMOUNTS = 32  # "36 months" and "60 months" are levels; hundreds of such are numbers
_SAMPLE = 2000  # distinct values

_CURRENCY = "$£¥₠-₿"  # the range has €, ₹, ₩, ₽ and the rest
_DIGITS = r"[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?"
_NUMERAL = re.compile(rf"[<>]?\s?[-+−(]?\s?[{_CURRENCY}]?\s?[-−]?{_DIGITS}[%{_CURRENCY}]?[-)]?")

# A number with marks or a currency before it, or a unit after it. "A12" and "12A" are codes.
_PREFIX = r"(?:[A-Z]{3}\s|[A-Z]{1,2}\$|kr|Rs)?[^\w#]{0,4}"
_UNIT = r"(?:(?<=\s)|(?![A-Z])|(?=[KMGB]B?$))[^\d\s]{0,8}(?: [a-z]{1,6})?"
_AMOUNT = re.compile(_PREFIX + _DIGITS + _UNIT)

_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d+:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DATES = (
    r"\d{4}([-/.])\d\d?\1\d\d?",
    r"\d\d?([-/.])\d\d?\2(?:\d\d){1,2}",
    r"\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]",
    r"\d{8}(?=T)",
    rf"{_DAY}\W*{_MONTH}\W*\d{{2,4}}",
    rf"{_MONTH}\W+{_DAY}\W+(?:{_CLOCK} (?:[a-z]+ )?)?\d{{4}}",
    rf"\d{{4}}\W{_MONTH}\W{_DAY}",
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DATE = re.compile(
    rf"(?:(?:{_WEEKDAY}|{_CLOCK})\W+)?(?:{'|'.join(_DATES)})(?:[T,: ]+\d.*)?", re.IGNORECASE
)
_TIME = re.compile(rf"(?:\d+ days?,? )?{_CLOCK}", re.IGNORECASE)
_GAP_MARK = re.compile(r"\W*(?:n\W?[ad]|nan|null|none|missing|unknown)?\W*", re.IGNORECASE)

_AS_CATEGORY = "cast it to a category type: X[name].astype('category') in pandas"


def is_gap_mark(value: Any) -> bool:
    """Whether it is None, or text such as "?" or "n/a"."""
    return bool(_GAP_MARK.fullmatch(str(value)))


def check_text(weights: Mapping[Any, float], rows: int, name: str) -> None:
    """Raise unless a column's distinct values, with their weights, can serve as levels.

    `rows` counts the cells that are no gap.
    """
    values = [value for value in weights if value is not None]
    sample = values[:: 1 + len(values) // _SAMPLE]
    cells = {str(value).strip(): weights[value] for value in sample if not is_gap_mark(value)}

    def nearly_all(pattern: re.Pattern[str]) -> bool:
        """Of the distinct cells, or of the rows."""
        found = [weight for cell, weight in cells.items() if pattern.fullmatch(cell)]
        if not found:
            return False
        return max(len(found) / len(cells), sum(found) / sum(cells.values())) >= _NEARLY_ALL

    if nearly_all(_DATE):
        raise ValueError(
            f"{name} holds dates as text, such as {_examples(sample, _DATE)}. Parse "
            "them, as with pandas.to_datetime and its format= and errors='coerce'. If they are "
            f"categories, {_AS_CATEGORY}."
        )
    many = len(values) > _MOST_NAMED_AMOUNTS
    if many and nearly_all(_TIME):
        raise ValueError(
            f"{name} holds times or durations as text, such as {_examples(sample, _TIME)}. Parse "
            "them, as with pandas.to_timedelta, or pandas.to_datetime and .dt.time. If they are "
            f"categories, {_AS_CATEGORY}."
        )
    for pattern in (_NUMERAL, _AMOUNT) if many else (_NUMERAL,):
        if nearly_all(pattern):
            raise ValueError(
                f"{name} is text that is nearly all numerals, such as "
                f"{_examples(sample, pattern)}, which is ambiguous. If they are numbers, convert "
                "them: read_csv takes decimal=, thousands= and na_values=, or use "
                f"pandas.to_numeric. If they are codes, {_AS_CATEGORY}."
            )
    if rows >= _FEWEST_ROWS and len(values) >= _NEARLY_ALL * rows:
        raise ValueError(
            f"{name} is text that is nearly all distinct ({len(values)} values in "
            f"{rows} rows, such as {_quoted(values[0])}), as identifiers and prose are. Drop it, "
            f"or turn prose into features first. If they are levels, {_AS_CATEGORY}."
        )


def _examples(values: list[Any], pattern: re.Pattern[str]) -> str:
    """A typical cell, by preference one with marks among its digits, and any that stands out."""
    typical = [value for value in values if pattern.fullmatch(str(value).strip())]
    odd = [value for value in values if not pattern.fullmatch(str(value).strip())]
    marked = [value for value in typical if not re.fullmatch(r"-?\d*\.?\d*", str(value).strip())]
    return _quoted((marked or typical)[0]) + "".join(f" beside {_quoted(x)}" for x in odd[:1])


def _quoted(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
