"""Checks of single settings, quick enough to run at every fit."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import NoReturn

import numpy as np

MAX_COUNT = 2**31 - 1


def reject(name: str, value: object, expected: str) -> NoReturn:
    raise ValueError(f"{name} must be {expected}; got {value!r}")


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_number(
    name: str,
    value: object,
    *,
    positive: bool = False,
    below: float = math.inf,
    auto: bool = False,
    also: str = "",
) -> None:
    if isinstance(value, (float, int, Real)) and not isinstance(value, bool):
        if 0 <= float(value) < below and (value or not positive):
            return
    elif auto and is_auto(value):
        return
    expected = "a finite number " + ("above 0" if positive else "of at least 0")
    if below < math.inf:
        expected += f" and below {below}"
    reject(name, value, '"auto" or ' * auto + also + expected)


def check_count(name: str, value: object, *, most: float = MAX_COUNT, auto: bool = False) -> None:
    if isinstance(value, (int, Integral)) and not isinstance(value, bool):
        if 1 <= int(value) <= most:
            return
    elif auto and is_auto(value):
        return
    expected = f"an integer from 1 to {most}" if most < math.inf else "a positive integer"
    reject(name, value, '"auto" or ' * auto + expected)


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, (bool, np.bool_)):
        reject(name, value, "True or False")


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        reject(name, value, "one of " + ", ".join(map(repr, choices)))
