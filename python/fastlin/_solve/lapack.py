"""NumPy's factorisations, kept to the calling thread unless they are large.

Its BLAS has a thread pool of its own. Right after one of our kernels, each pool spins on the cores
that the other needs, and a millisecond's work takes a hundred. Products go to `ops.matmul` instead.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache, partial
from threading import Lock, Thread
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .._inputs.arrays import Floats

_LARGE = 1e9  # long side × short side², beside which that delay is small

_controller = cache(ThreadpoolController)
_lock = Lock()  # the limit is process-wide, so overlapping calls would restore it wrongly
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _interruptibly(work: Callable[[], Any]) -> Any:
    """LAPACK never looks for Ctrl-C, so it gets a thread that can be left to finish alone."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    # Once polars has set its signal handler, a wait with no time limit resumes after a signal.
    while not outcome.done():
        wait([outcome], timeout=0.1)
    return outcome.result()


def _factorise(method: Callable[..., Any], matrix: Floats, *more: Any, **options: Any) -> Any:
    if matrix.size * min(matrix.shape) > _LARGE:
        return _interruptibly(partial(method, matrix, *more, **options))
    with _lock, _controller().limit(limits=1, user_api="blas"):
        return method(matrix, *more, **options)


eigh, lstsq, qr, svd = (
    partial(_factorise, f) for f in (np.linalg.eigh, np.linalg.lstsq, np.linalg.qr, np.linalg.svd)
)
