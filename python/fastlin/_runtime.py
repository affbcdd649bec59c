"""What fastlin runs on."""

import functools
import operator
from typing import Any

from fastlin import _core
from fastlin._version import __version__

_MOST_THREADS = 4096


def get_num_threads() -> int:
    """The most threads that a call made from here will use."""
    return _core.get_num_threads()


def set_num_threads(count: int | None) -> None:
    """Set the most threads that fastlin uses, in the whole process. Other libraries keep theirs.

    The later call wins: this replaces an earlier limit from PyTorch or threadpoolctl, and gives way
    to a later one.

    Parameters
    ----------
    count : int or None
        None restores the default: OpenMP's count, within the container's CPU quota.
    """
    if count is not None and not 1 <= operator.index(count) <= _MOST_THREADS:
        raise ValueError(f"the thread count must be from 1 to {_MOST_THREADS} or None, not {count}")
    _core.set_num_threads(count or 0)
    _register_with_threadpoolctl()


@functools.cache
def _register_with_threadpoolctl() -> None:
    """Hear of its limits directly: one that OpenMP's count is already at would leave no trace."""
    import threadpoolctl

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = "openmp"
        internal_api = "fastlin"
        filename_prefixes = ("_core",)
        check_symbols = ("fastlin_has_threads",)
        get_num_threads = staticmethod(_core.get_num_threads)
        set_num_threads = staticmethod(_core.limit_num_threads)

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


def info() -> dict[str, Any]:
    """Describe this build and this machine. Looking for GPUs loads CUDA.

    Returns
    -------
    dict
        ``version``, ``instruction_set``, ``bf16`` (whether ``precision="bf16"`` rounds on this CPU,
        or computes as "full"), ``openmp``, ``threads``, ``cuda_devices`` (their names, by ordinal)
        and ``cuda_unavailable`` (why there are none, or None).
    """
    try:
        devices, reason = _core.cuda_devices(), None
    except RuntimeError as error:
        devices, reason = [], str(error)
    return {
        "version": __version__,
        "instruction_set": _core.instruction_set(),
        "bf16": _core.multiplies_bf16(),
        "openmp": _core.has_openmp(),
        "threads": get_num_threads(),
        "cuda_devices": devices,
        "cuda_unavailable": reason,
    }
