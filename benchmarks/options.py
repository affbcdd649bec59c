"""What one run of the benchmark was asked for."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    quick: bool = False
    without: tuple[str, ...] = ()
    seed: int = 0
    cases: int = 60
    work: float = 0.5

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def has(self, library: str) -> bool:
        """Whether a library is installed, wanted, and able to use the device."""
        if library in self.without or find_spec(library) is None:
            return False
        if library == "jax" and self.on_gpu:
            import jax

            return jax.default_backend() == "gpu"
        return True

    def size(self, full: int, quick: int) -> int:
        return min(full, quick) if self.quick else full

    def tensor(self, array: np.ndarray) -> Any:
        import torch

        return torch.as_tensor(array, device=self.device)

    def place(self, array: np.ndarray) -> Any:
        """The array where the work is done, as users would hold it there."""
        return self.tensor(array) if self.on_gpu else array

    def synchronize(self) -> None:
        if self.on_gpu:
            import torch

            torch.cuda.synchronize()
