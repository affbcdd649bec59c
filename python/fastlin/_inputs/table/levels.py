"""Which cells are the same level.

Padding and Unicode form make no difference. Nor does a CSV reader's guess at a type: where a column
has the levels "1", "2" and "A", any stretch of rows with no "A" comes as numbers.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ..arrays import plain_value

T = TypeVar("T")

_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d*)?")
_BOOLEANS = {"True": True, "TRUE": True, "true": True}
_BOOLEANS |= {"False": False, "FALSE": False, "false": False}


def canonical(level: Any) -> Any:
    level = plain_value(level)
    return unicodedata.normalize("NFC", level.strip()) if isinstance(level, str) else level


def with_aliases(levels: Mapping[Any, T]) -> dict[Any, T]:
    """Add the canonical cells that stand for each level. Where two share one, the later has it."""
    aliases: dict[Any, T] = {}
    for level, value in levels.items():
        if isinstance(level, str):
            aliases[text := canonical(level)] = value
            if number := _NUMBER.fullmatch(text):
                aliases[float(text) if number[1] else int(text)] = value
            elif text in _BOOLEANS:
                aliases[_BOOLEANS[text]] = value
        elif isinstance(level, (int, float)):
            aliases[str(level).removesuffix(".0")] = value
    return aliases | dict(levels)


def merged(weights: Mapping[Any, float], known: Sequence[Any]) -> defaultdict[Any, float]:
    """Each level's total weight, under its known spelling, or else its shortest one as text."""
    texts = [level for level in map(plain_value, weights) if isinstance(level, str)]
    texts.sort(key=lambda text: (-len(text), text))
    shortest = {canonical(text): text for text in texts}
    new, old = with_aliases(shortest), with_aliases({level: level for level in known})
    totals: defaultdict[Any, float] = defaultdict(float)
    for level, weight in weights.items():
        cell = level if level in old else canonical(level)
        totals[old[cell] if cell in old else new.get(cell, cell)] += weight
    return totals
