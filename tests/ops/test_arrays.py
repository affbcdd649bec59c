"""Arrays as users really have them, and arguments that are wrong."""

import copy
import inspect
import pickle
import pydoc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastlin import ops

rng = np.random.default_rng(0)
X = rng.standard_normal((6, 4), np.float32)
W = rng.standard_normal((3, 4), np.float32)
Y = np.array([0, 3, 1, 2, 2, 0])


def unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def record_field(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", "u1")])
    records["value"] = array
    return records["value"]


class Exporter:
    """The least that DLPack asks of an array."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


FORMS = {
    "every other": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "read-only": read_only,
    "record field": record_field,
    "buffer": memoryview,
    "dlpack": lambda a: Exporter(read_only(a)),
    "strided dlpack": lambda a: Exporter(np.asfortranarray(a)),
    "old dlpack": OldExporter,
}

CALLS = {
    "matmul": lambda form: [ops.matmul(form(X), form(W.T))],
    "linear": lambda form: [ops.linear(form(X), form(W), form(W[:, 0]))],
    "softmax": lambda form: [ops.softmax(form(X))],
    "relu": lambda form: [ops.relu(form(X.reshape(2, 3, 4)))],
    "squared_error": lambda form: ops.squared_error(form(X), form(X**2)),
    "cross_entropy": lambda form: ops.softmax_cross_entropy(
        form(X), form(Y), class_weight=form(abs(X[0]))
    ),
    "linear_cross_entropy": lambda form: ops.linear_cross_entropy(form(X), form(X), form(Y))[:3],
}


@pytest.mark.parametrize("name", CALLS)
def test_any_form_of_array_is_as_good_as_a_plain_copy(name):
    expected = CALLS[name](np.ascontiguousarray)
    for label, form in FORMS.items():
        for actual, plain in zip(CALLS[name](form), expected, strict=True):
            assert actual.dtype == np.float32
            np.testing.assert_allclose(actual, plain, rtol=1e-6, atol=1e-6, err_msg=label)


def test_broadcast_views_and_memmaps(tmp_path):
    rows, labels = np.broadcast_to(X[0], X.shape), np.broadcast_to(2, 6)
    np.save(tmp_path / "rows.npy", rows)
    expected = ops.softmax_cross_entropy(rows.copy(), labels.copy())
    for logits in (rows, np.load(tmp_path / "rows.npy", mmap_mode="r")):
        np.testing.assert_equal(ops.softmax_cross_entropy(logits, labels), expected)
        np.testing.assert_allclose(ops.matmul(logits, W.T), rows @ W.T, rtol=1e-5)
        np.testing.assert_allclose(ops.matmul(W, logits.T), W @ rows.T, rtol=1e-5)


@pytest.mark.parametrize("kind", ["u1", "i1", "i2", "u2", "u4", "u8", ">i4"])
def test_labels_of_any_integer_type(kind):
    expected = ops.softmax_cross_entropy(X, Y, class_weight=np.float32([1, 16, 2, 3]))
    for labels in (Y.astype(kind), Y.tolist()):
        actual = ops.softmax_cross_entropy(X, labels, class_weight=[1, 16, 2, 3])
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float64])
def test_targets_of_any_type(kind):
    one_hot = np.eye(4, dtype=np.float32)[Y]
    for loss in (ops.softmax_cross_entropy, ops.sigmoid_cross_entropy, ops.squared_error):
        np.testing.assert_equal(loss(X, one_hot.astype(kind)), loss(X, one_hot))


def test_results_are_ordinary_numpy_values():
    loss, gradient = ops.softmax_cross_entropy(X, Y)
    assert type(loss) is np.float32
    assert gradient.flags.owndata
    assert gradient.flags.writeable


def test_out_may_overlap_an_input():
    square = rng.standard_normal((40, 40))
    expected = square @ square
    np.testing.assert_allclose(ops.matmul(square, square, out=square), expected, atol=1e-12)

    for run in (ops.relu, ops.softmax, lambda x, out=None: ops.squared_error(x, x**2, out=out)[1]):
        for shifted in (lambda a: a[1:], lambda a: a[:-1].T):
            memory = rng.standard_normal((201, 200))
            expected = run(memory[:-1])
            np.testing.assert_array_equal(run(memory[:-1], out=shifted(memory)), expected)

    targets = rng.dirichlet(np.ones(100), 3)
    logits = rng.standard_normal(targets.shape)
    expected = ops.softmax_cross_entropy(logits, targets)
    np.testing.assert_equal(ops.softmax_cross_entropy(logits, targets, out=targets), expected)


def test_out_may_be_any_writable_dlpack_tensor():
    out = Exporter(np.empty_like(X))
    assert ops.relu(X, out=out) is out
    np.testing.assert_array_equal(out.array, np.maximum(X, 0))


def test_nothing_is_kept_alive():
    x, out = X.copy(), X.copy()
    counts = sys.getrefcount(x), sys.getrefcount(out)
    result = weakref.ref(ops.relu(Exporter(x)))
    ops.softmax_cross_entropy(OldExporter(x), Y, out=out)
    with pytest.raises(ValueError, match="out of range"):
        ops.softmax_cross_entropy(x, Y + 1, out=Exporter(out))
    assert result() is None
    assert (sys.getrefcount(x), sys.getrefcount(out)) == counts


def test_threads_may_call_at_once():
    logits, labels = rng.standard_normal((300, 200), np.float32), rng.integers(200, size=300)
    expected = ops.softmax_cross_entropy(logits, labels)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: ops.softmax_cross_entropy(logits, labels), range(9)):
            np.testing.assert_equal(result, expected)


def cross_entropy(logits=X, labels=Y, **settings):
    return ops.softmax_cross_entropy(logits, labels, **settings)


def sgd(**settings):
    return ops.sgd_update(X.copy(), X, **{"lr": 0.1, **settings})


def adam(**settings):
    return ops.adam_update(X.copy(), X, X * 0, X * 0, **{"step": 1, **settings})


def sliding(array):
    return np.lib.stride_tricks.as_strided(array.copy(), strides=(4, 4))


BAD_VALUES = {
    "out is written in place, but it is read-only": lambda: ops.relu(X, out=read_only(X)),
    "read-only": lambda: ops.relu(X, out=Exporter(read_only(X))),
    "it is unaligned": lambda: ops.relu(X, out=unaligned(X)),
    "byte-swapped": lambda: ops.relu(X, out=X.astype(">f4")),
    "overlaps itself": lambda: ops.relu(X, out=sliding(X)),
    r"out must have shape \(6, 4\), not \(24,\)": lambda: ops.relu(X, out=X.flatten()),
    r"cannot multiply shapes \(6, 4\) and \(3, 4\)": lambda: ops.matmul(X, W),
    r"a must be 1-D to 2-D, but has shape \(1, 6, 4\)": lambda: ops.matmul(X[None], W.T),
    r"weight must have shape \(4, 4\), not \(4, 3\)": lambda: ops.linear(X, W.T),
    "bias must have length 3, not 4": lambda: ops.linear(X, W, X[0]),
    "activation must be .* not 'gelu'": lambda: ops.linear(X, W, activation="gelu"),
    r"targets must have shape \(6, 1\), not \(6,\)": lambda: ops.squared_error(X[:, :1], X[:, 0]),
    "logits must be 2-D": lambda: cross_entropy(X[0]),
    "at least one class": lambda: cross_entropy(X[:, :0]),
    "labels must have length 6, not 5": lambda: cross_entropy(labels=Y[1:]),
    r"labels must have shape \(6, 4\), not \(6, 1\)": lambda: cross_entropy(labels=Y[:, None]),
    "class_weight must have length 4, not 2": lambda: cross_entropy(class_weight=[1, 2]),
    "row_scale must have length 6, not 2": lambda: cross_entropy(row_scale=[1, 2]),
    "reduction must be .* not None": lambda: cross_entropy(reduction=None),
    "label_smoothing must be from 0 to 1, not 1.5": lambda: cross_entropy(label_smoothing=1.5),
    "grad_scale must be finite": lambda: cross_entropy(grad_scale=np.nan),
    "out has no use": lambda: cross_entropy(gradient=False, out=X.copy()),
    "label 3 in row 1": lambda: ops.linear_cross_entropy(X, W, Y),
    r"not \['x', 'x'\]": lambda: ops.linear_cross_entropy(X, X, Y, wrt=["x", "x"]),
    "wrt must be": lambda: ops.linear_cross_entropy(X, X, Y, wrt=["dx"]),
    "lr must be finite and at least 0, not -1": lambda: sgd(lr=-1),
    "momentum needs a velocity": lambda: sgd(momentum=0.9),
    "nesterov needs a momentum": lambda: sgd(nesterov=True),
    r"velocity must have shape \(6, 4\)": lambda: sgd(velocity=W.copy()),
    "grad must be a list of 1 arrays": lambda: ops.sgd_update([X.copy()], X, lr=1),
    "step must be at least 1": lambda: adam(step=0),
    "each of betas must be": lambda: adam(betas=(0.9, 1)),
    "has 13 dimensions": lambda: ops.relu(np.zeros((1,) * 13)),
}

BAD_TYPES = {
    "x must hold floats, not int64": lambda: ops.relu(Y),
    "x must hold real numbers .* not complex64": lambda: ops.relu(X * 1j),
    "not object": lambda: ops.relu(None),
    "b must hold float32 to match a, not float64": lambda: ops.matmul(X, W.T.astype(float)),
    "out must hold float32 to match x, not float64": lambda: ops.relu(X, out=X.astype(float)),
    "it is a list": lambda: ops.relu(X, out=X.tolist()),
    "it does not hold floats": lambda: ops.relu(X, out=X > 0),
    "labels must be integer class indices": lambda: cross_entropy(labels=Y / 1),
    "ignore_index must be an integer, not 0.5": lambda: cross_entropy(ignore_index=0.5),
    "lr must be a number, not 'auto'": lambda: sgd(lr="auto"),
    "weight must hold float32": lambda: ops.linear_cross_entropy(X, X.astype(float), Y),
}


@pytest.mark.parametrize("message", [*BAD_VALUES, *BAD_TYPES])
def test_a_bad_argument_is_named(message):
    with pytest.raises(TypeError if message in BAD_TYPES else ValueError, match=message):
        (BAD_VALUES | BAD_TYPES)[message]()


@pytest.mark.parametrize("name", ops.__all__)
def test_an_op_passes_for_a_function(name):
    op = getattr(ops, name)
    assert pickle.loads(pickle.dumps(op)) is op is copy.deepcopy(op)
    assert weakref.ref(op)() is op
    assert inspect.getfullargspec(op).kwonlyargs
    assert f"{name}(" in pydoc.render_doc(op, renderer=pydoc.plaintext)
    assert op.__doc__.splitlines()[0] in pydoc.render_doc(op)


def test_a_large_result_is_reused_only_once_nothing_refers_to_it():
    x = np.arange(9_000_000, dtype=np.float32).reshape(9000, 1000)
    first = ops.relu(x)
    address, view = first.ctypes.data, first[4000:]
    del first
    second = ops.relu(-x)
    assert second.flags.writeable
    assert not second.any()
    np.testing.assert_array_equal(view, x[4000:])
    del second, view
    shorter = ops.relu(x[500:])
    assert shorter.ctypes.data == address
    np.testing.assert_array_equal(shorter, x[500:])
    del shorter
    np.testing.assert_array_equal(ops.relu(np.tile(x, 2))[:, 1000:], x)
