"""Drop-in replacements for parts of PyTorch, in pure Python over `fastlin.ops`.

They have PyTorch's argument names, order and defaults. What they cannot do is an error.
"""

from fastlin.torch._binary import BCEWithLogitsLoss, binary_cross_entropy_with_logits
from fastlin.torch._export import Standardize, to_module
from fastlin.torch._losses import CrossEntropyLoss, cross_entropy, linear_cross_entropy
from fastlin.torch._optimizers import SGD, AdamW

__all__ = [
    "SGD",
    "AdamW",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "Standardize",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "linear_cross_entropy",
    "to_module",
]
