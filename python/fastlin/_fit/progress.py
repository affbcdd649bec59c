"""What a fit tells the user while it runs: the progress bar, and warnings."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from time import monotonic
from types import FrameType
from typing import Any

_BAR_DELAY = 1.0  # seconds
_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]


class Bar:
    """With `verbose=None` it appears only once the work has lasted, and if someone is looking."""

    def __init__(self, name: str, verbose: bool | None) -> None:
        self._name, self._verbose, self._started = name, verbose, monotonic()
        self._bar: Any = None

    def show(self, done: int, total: int | None, loss: float, unit: str) -> None:
        if self._bar is None:
            if not self._wanted():
                return
            from tqdm import tqdm

            self._bar = tqdm(desc=self._name, total=total, initial=done, unit=unit)
        self._bar.total = total
        self._bar.set_postfix_str(f"loss={loss:.4g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wanted(self) -> bool:
        if self._verbose is not None:
            return bool(self._verbose)
        if monotonic() - self._started < _BAR_DELAY:
            return False
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into fastlin."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
