"""The processes that fit one model together. Without a communicator there is just this one."""

from types import TracebackType
from typing import Any, TypeVar

from .arrays import Array

T = TypeVar("T")

_RELAYED_ERRORS = (ValueError, TypeError, MemoryError, KeyboardInterrupt)


class Ranks:
    """Collective operations. Every rank must make the same calls in the same order.

    ``with ranks:`` surrounds work that may fail on some ranks alone, and makes no collective call.
    An error inside it is raised on every rank, so that none is left waiting.
    """

    def __init__(self, comm: Any = None) -> None:
        if comm is not None and not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self._comm = comm
        if self.size > 1:
            from mpi4py import MPI

            self._in_place = MPI.IN_PLACE

    def sum(self, values: Array) -> Array:
        """Add up the ranks' contiguous `values`, in place."""
        if self.size > 1:
            self._comm.Allreduce(self._in_place, values)
        return values

    def gather(self, value: T) -> list[T]:
        return self._comm.allgather(value) if self.size > 1 else [value]

    def first(self, value: T) -> T:
        """Rank 0's `value`."""
        return self._comm.bcast(value) if self.size > 1 else value

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self.size == 1:
            return
        report = None
        if error is not None:
            relayed = (known for known in _RELAYED_ERRORS if isinstance(error, known))
            report = next(relayed, RuntimeError), str(error)
        for rank, failure in enumerate(self.gather(report)):
            if failure and error is None:
                raise failure[0](f"On rank {rank}: {failure[1]}")
