"""The native extension. Private: it trusts the Python layer to have checked the settings."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

def instruction_set() -> str: ...
def multiplies_bf16() -> bool: ...
def force_bf16(forces: bool, /) -> None:
    """For tests: round every product that may be rounded, in portable code if need be."""

def has_openmp() -> bool: ...
def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def limit_num_threads(count: int, /) -> None: ...
def memory_limit() -> int:
    """Bytes of physical memory, within the container's limit."""

def container_limits(root: str, /) -> tuple[float, float]:
    """For tests: the cgroup limits on cores and on bytes, read from a tree under `root`."""

def force_sharing(way: int, /) -> None:
    """For tests: one of `Sharing` in csrc/cpu/threads.hpp, by its number."""

def cuda_devices() -> list[str]: ...

# The single operations. ops.py documents them; unlike the rest, they check every argument.

_Pair: TypeAlias = tuple[Any, Any]

def matmul(a: Any, b: Any, out: Any, /) -> Any: ...
def linear(x: Any, weight: Any, bias: Any, activation: str | None, out: Any, /) -> Any: ...
def relu(x: Any, out: Any, /) -> Any: ...
def sigmoid(x: Any, out: Any, /) -> Any: ...
def softmax(x: Any, out: Any, /) -> Any: ...
def log_softmax(x: Any, out: Any, /) -> Any: ...
def softmax_cross_entropy(
    logits: Any,
    labels: Any,
    reduction: str,
    class_weight: Any,
    label_smoothing: float,
    ignore_index: int,
    grad_scale: float,
    row_scale: Any,
    gradient: bool,
    out: Any,
    /,
) -> _Pair: ...
def linear_cross_entropy(
    x: Any,
    weight: Any,
    labels: Any,
    bias: Any,
    reduction: str,
    class_weight: Any,
    label_smoothing: float,
    ignore_index: int,
    grad_scale: float,
    row_scale: Any,
    wrt: Iterable[str],
    /,
) -> tuple[Any, Any, Any, Any]: ...
def sigmoid_cross_entropy(outputs: Any, targets: Any, reduction: str, out: Any, /) -> _Pair: ...
def squared_error(outputs: Any, targets: Any, reduction: str, out: Any, /) -> _Pair: ...
def absolute_error(outputs: Any, targets: Any, reduction: str, out: Any, /) -> _Pair: ...
def sgd_update(
    param: Any,
    grad: Any,
    lr: float,
    velocity: Any,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
    /,
) -> None: ...
def adam_update(
    param: Any,
    grad: Any,
    exp_avg: Any,
    exp_avg_sq: Any,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    /,
) -> None: ...

# Training. `device` is -1 for the CPU, or a CUDA ordinal. "Real" is the type that a model computes
# in: float64 with `float64=True`, else float32. NumPy arguments are cast to what is needed. Long
# calls release the GIL and answer Ctrl-C.

# A 2-D array or DLPack tensor of uint8, int32, int64 or any float type, with any strides; or CSR as
# (values, indices, indptr, columns), whose indices are checked and whose values are cast to real;
# or for the CPU, a table as (numbers, codes, places, columns): `CodedRows` in csrc/core/matrix.hpp.
_Features: TypeAlias = Any
_Float64: TypeAlias = NDArray[np.float64]

# The losses of csrc/core/losses.hpp, each with the name of its parameter's setting.
LOSSES: dict[str, str | None]

def loss_traits(name: str, parameter: float, /) -> dict[str, Any]: ...
def loss_points(name: str, parameter: float, outputs: _Float64, targets: Any, /) -> _Float64:
    """Three flat rows: a pointwise loss at each output, its slope and its curvature."""

class _Ranks(Protocol):
    rank: int
    size: int
    def sum(self, values: NDArray[Any], /) -> object:
        """Add up the ranks' flat host arrays, in place."""

class Dataset:
    """Rows, read in place, and their targets. Not for use by two threads at once."""

    def __init__(
        self,
        X: _Features,
        *,
        float64: bool,
        device: int = -1,
        labels: NDArray[np.integer] | None = None,
        values: NDArray[Any] | None = None,
        weights: NDArray[Any] | None = None,
        subset: NDArray[np.integer] | None = None,
        offsets: NDArray[Any] | None = None,
    ) -> None:
        """`labels` (n,), `values` (n, width) and `weights` (n,) have a row for each row of X.

        A loss of width 1 reads labels as 0 or 1, and a wider pointwise one as one-hot targets.
        `offsets` (n, width) are added to a network's outputs, in every pass.
        With `subset`, only those rows take part, in that order.
        """

    @property
    def rows(self) -> int: ...

class Network:
    """Dense layers and a loss. The parameters start at zero.

    They are one flat array: for each layer, an (inputs, outputs) block of weights on the
    standardised features, and then, with `bias`, a row of intercepts.
    """

    def __init__(
        self,
        widths: Sequence[int],
        *,
        float64: bool,
        device: int = -1,
        loss: str = "softmax",
        loss_parameter: float = 1.0,
        members: int = 1,
        bias: bool = True,
        activation: Literal["identity", "relu", "tanh", "sigmoid"] = "relu",
        dropout: float = 0.0,
        tf32: bool = False,
        bf16: bool = False,
        shift: NDArray[Any] | None = None,
        scale: NDArray[Any] | None = None,
    ) -> None:
        """Features become `(x - shift) * scale`; give both or neither.

        `members` linear models stand side by side in the `widths[-1]` outputs.
        """

    @property
    def size(self) -> int: ...
    def read(self, *, copy: bool = True) -> NDArray[np.floating]:
        """Without `copy`, the result may change with the network."""

    def write(self, parameters: NDArray[Any], /) -> None: ...
    def evaluate(
        self, data: Dataset, gradient: _Float64 | None = None, scale: float = 1.0
    ) -> _Float64:
        """Weighted sums of the loss over the rows, with no dropout and no penalty.

        There is a sum for each member of a softmax, and for each output otherwise. `gradient`
        receives that of `scale` times their total.
        """

    def predict(
        self,
        X: _Features | Dataset,
        readout: Literal["outputs", "classes", "sigmoid", "softmax", "log_softmax"],
        offsets: _Float64 | None = None,
        /,
    ) -> tuple[Any, bool]:
        """The (rows, outputs) result, and whether every output was finite. Thread-safe.

        "classes" gives int64 (rows,): the largest output, or for one output whether it is over 0.
        The result is X's kind of array; for CSR or a Dataset it is NumPy's. A NaN or an infinity
        in X always shows as an output that is not finite.
        """

class Basis:
    """Keeps a network's first weights at `matrix` @ `coefficients`; a trainer steps on the latter.

    The matrices are CSR, as for `Dataset`. It holds the solver's state for the coefficients.
    """

    def __init__(
        self,
        network: Network,
        matrix: tuple[Any, ...],
        transposed: tuple[Any, ...],
        coefficients: ArrayLike,
    ) -> None: ...

def run_each(trainers: Sequence[Trainer], *, in_turn: bool) -> list[NDArray[np.float64]]:
    """An epoch of each, on its own thread unless `in_turn`. Returns (steps, members) losses."""

class Trainer:
    """Stochastic descent on a network's parameters, in place."""

    def __init__(
        self,
        network: Network,
        data: Dataset,
        *,
        method: Literal["sgd", "adam"],
        batch_size: int,
        tuning: Sequence[tuple[float, float, float, float]],
        nesterov: bool = False,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        term_weights: Sequence[float] = (),
        schedule: Literal["constant", "cosine", "linear", "inverse_sqrt"] = "constant",
        schedule_steps: float = 1.0,
        shuffle: bool = True,
        shuffle_block: int = 0,
        seed: int = 0,
        epoch: int = 0,
        step: int = 0,
        shard_rows: Sequence[int] = (),
        ranks: _Ranks | None = None,
        basis: Basis | None = None,
    ) -> None:
        """`tuning` is each member's (lr, momentum, l2, l1).

        A step descends on `loss_scale` times the batch's weighted loss, summed over outputs and
        divided by the row count. The reported loss is the same, with each of `evaluate`'s sums
        multiplied by its `term_weights` entry.

        After t steps, with T = `schedule_steps`, lr is multiplied by (1 + cos(πt/T))/2, 1 - t/T or
        1/√(1 + t/T). `epoch` and `step` are the counts to resume from; with `seed` they settle
        the order of the rows and the dropout masks.

        With `shuffle_block`, runs of that many rows are shuffled, and then the rows within each
        window of 1024 runs. Data of up to one window is shuffled as without it.

        With several `ranks`, `shard_rows` is every rank's row count. Step s then takes batch s of
        every shard that has one, and the reported losses are this rank's part, to be summed over
        the ranks.
        """

    @property
    def epoch(self) -> int: ...
    @property
    def step(self) -> int: ...
    @property
    def state_arrays(self) -> int: ...
    def run(self, epochs: int = 1, /) -> _Float64:
        """Each step's loss before its update, as (epochs, steps, members). Never looks for NaN."""

    def read_state(self, *, copy: bool = True) -> NDArray[np.floating]:
        """(state_arrays, size): nothing for plain SGD, the velocity, or Adam's two moments."""

    def write_state(self, state: NDArray[Any], /) -> None: ...

def first_parameters(widths: Sequence[int], *, bias: bool, seed: int) -> NDArray[np.float32]:
    """Random parameters for a Network to start from."""

def shuffled_rows(
    rows: int, *, seed: int, epoch: int, rank: int = 0, block: int = 0
) -> NDArray[np.int64]:
    """The order in which a Trainer visits the rows."""

# Tables. Cells are aligned, in native byte order, and bytes, signed integers, float32 or float64.

def lower_table(
    cells: NDArray[Any] | Sequence[NDArray[Any]],
    lookups: dict[int, NDArray[np.int32]],
    rows: int,
    layout: NDArray[np.int32],
    fills: _Float64,
    knots: _Float64,
    terms: int,
    float64: bool,
    dense: bool,
    /,
) -> tuple[_Features, bytes]:
    """A matrix or a list of columns as rows of terms, and each column's findings.

    `layout` has a row for each column: its first term (-1 for a category), its term for gaps (or
    -1), and where its `knots` start and stop. `lookups` are the `terms` of csrc/cpu/table.hpp,
    which describes the rest.
    """

def factorize_objects(objects: NDArray[Any], /) -> tuple[NDArray[np.int32], list[Any]]:
    """Each of a vector's objects as a place among the distinct ones, and those."""

def tally_numbers(
    cells: NDArray[Any], weights: _Float64 | None, /
) -> tuple[float, float, float, bool]:
    """The weight of the numbers and of the gaps, the numbers' mean, and whether any is infinite."""

def tally_codes(codes: NDArray[Any], levels: int, weights: _Float64 | None, /) -> _Float64:
    """The total weight of the rows with each code, from -1 to `levels` - 1."""

# What the full-batch solvers build on.
_Scaling: TypeAlias = tuple[_Float64, _Float64] | None  # shift and scale; None for raw features
_Reals: TypeAlias = NDArray[Any]

def column_statistics(data: Dataset, /) -> _Float64: ...
def merge_statistics(table: _Float64, other: _Float64, /) -> _Float64: ...
def all_finite(values: NDArray[Any], /) -> bool:
    """``np.isfinite(values).all()``, in one pass on all threads."""

def packed(values: NDArray[np.float32 | np.float64], /) -> _Reals:
    """A C-ordered copy of a matrix, made on all threads."""

def standardized(values: Any, shift: Any, scale: Any, *, float64: bool) -> NDArray[Any]:
    """``(values - shift) * scale`` for a host matrix, computed in float64 and then rounded."""

def repeats_entries(data: Dataset, /) -> bool:
    """Whether X is sparse and stores some cell twice."""

def change_units(layer: _Reals, features: int, old: _Scaling, new: _Scaling, /) -> None:
    """Rewrite a first layer in place, to give under `new` the outputs that it gave under `old`.

    `layer` has a row for each feature, and then any intercepts.
    """

def sample_rows(rows: int, share: float, /) -> NDArray[np.int64]:
    """About that share of the rows, spread evenly. Beyond a half it is all of them."""

def row_gram(rows: _Float64, /) -> _Float64:
    """``rows @ rows.T``, at half the cost, and open to Ctrl-C."""

def solve_positive(matrix: _Float64, rows: _Float64, *, factored: bool = False) -> float:
    """Replace `matrix` with its Cholesky factor, and each of `rows` with its solution.

    Returns the least ratio of a pivot to its diagonal entry: 0 if the matrix is singular.
    """

class Design:
    """A Dataset as the matrix A = [(X - shift) * scale, ones], never formed, and its targets Y.

    With `targets`, `shift` and `scale` go on to cover Y's columns.
    W is the diagonal matrix of the Dataset's weights. Sums cover this rank's rows alone.
    """

    def __init__(
        self,
        data: Dataset,
        shift: _Reals,
        scale: _Reals,
        *,
        float64: bool,
        ones: bool,
        targets: bool = False,
    ) -> None: ...
    @property
    def gains_from_float32(self) -> bool: ...
    def gram(self, *, share: float = 1.0, weights: _Reals | None = None) -> tuple[_Reals, _Float64]:
        """AᵀW[A Y] and the diagonal of YᵀWY, estimated from that share of the rows.

        `weights`, one for each row that takes part, replace the Dataset's, and all rows count.
        """

    def product(self, V: _Reals, /) -> tuple[_Reals, _Reals]:
        """AᵀWP and PᵀWP, where P = AV."""

    def residuals(self, V: _Reals, /) -> tuple[_Reals, _Float64]:
        """AᵀWR and the diagonal of RᵀWR, where R = AV - Y."""

    def expand(self) -> tuple[_Reals, _Float64]:
        """The rows of [A Y], and their weights."""

class Path:
    """Fits of one objective under about `fits` penalties, which share what they learn of the rows.

    The objective's own `l1` says whether any of them has one, and its `l2` is the weakest.
    """

    def __init__(self, objective: Objective, *, fits: int, max_iter: int, tol: float) -> None: ...
    def follow(
        self,
        start: _Reals,
        penalties: Sequence[tuple[float, float]],
        term_weights: _Float64 | None = None,
        tol: float | None = None,
    ) -> tuple[_Float64, list[tuple[float, int, bool]]]:
        """For each (l1, l2) a row of parameters, and its loss, iterations and convergence."""

class Objective:
    """``loss_scale * Σ weight * loss + l2/2 * ‖W‖² + l1 * ‖W‖₁``, over the rows of all ranks.

    It takes the shape, loss and scaling of `network`, and neither reads nor changes its
    parameters. Intercepts take no penalty. `statistics` is the table of `data`, over all ranks.
    """

    def __init__(
        self,
        network: Network,
        data: Dataset,
        statistics: _Float64,
        *,
        loss_scale: float = 1.0,
        l1: float = 0.0,
        l2: float = 0.0,
        ranks: _Ranks | None = None,
    ) -> None: ...
    def minimize(
        self,
        start: _Reals | None = None,
        *,
        max_iter: int,
        tol: float,
        term_weights: _Float64 | None = None,
        watch: Callable[[float, _Float64], object] | None = None,
        progress: Callable[[int, float], object] | None = None,
    ) -> tuple[_Float64, float, _Float64, bool]:
        """The parameters, their loss, each iteration's loss, and whether the search converged.

        A loss is the total of `Network.evaluate`'s sums, each times its term's weight; one weight
        serves all. It is not finite if the data is not. `watch` gets every iteration's loss and
        parameters, and a true result, on which all ranks must agree, stops the search. `progress`
        gets the count of iterations and the loss, up to ten times a second.
        """

    def fit_intercepts(self) -> tuple[_Float64, float]:
        """A linear model's optimum with no weights, and the least `l1` that keeps it so."""

    def spectrum(self, columns: NDArray[np.integer] | None = None) -> tuple[float, float]:
        """The top eigenvalue and the greatest squared norm of csrc/solve/spectrum.hpp."""
