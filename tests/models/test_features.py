"""Every kind of X gives what a plain array gives."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlin as fl
from devices import to_device, to_numpy
from models.samples import MODELS, features, labels, outputs, problem, quick, weights_of

PIXELS = np.random.default_rng(0).integers(0, 100, (60, 6))
Y = labels(PIXELS)


def unaligned(X):
    copy = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    copy[:] = X
    return copy


LAYOUTS = {
    "reversed": lambda X: X[::-1].copy()[::-1],
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "big_endian": lambda X: X.astype(">f8"),
    "read_only": lambda X: np.broadcast_to(X, X.shape),
    "list": np.ndarray.tolist,
    "object": lambda X: X.astype(object),
    "matrix": lambda X: sparse.csr_matrix(X).todense(),
    "masked": np.ma.masked_invalid,
    "images": lambda X: X.reshape(-1, 2, 3),
    "pandas": lambda X: pytest.importorskip("pandas").DataFrame(X).add_prefix("c").convert_dtypes(),
    "polars": lambda X: pytest.importorskip("polars").DataFrame(X),
    "torch": lambda X: pytest.importorskip("torch").tensor(X, requires_grad=True),
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "lil": sparse.lil_matrix,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, device):
    X = PIXELS.astype(np.float64)
    expected = quick(fl.SoftmaxRegression).fit(X, Y)
    given = LAYOUTS[layout](X)
    model = quick(fl.SoftmaxRegression, device=device).fit(given, np.repeat(Y, 2)[::2])
    assert_allclose(weights_of(model), weights_of(expected), atol=1e-12)
    assert_allclose(to_numpy(model.predict_proba(given)), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("dtype", "result"),
    [(t, "f4") for t in ("?", "u1", "i1", "i2", "u2", "f2", "f4", ">f4")]
    + [(t, "f8") for t in ("i4", "u4", "i8", "u8", "f8", "g")],
)
def test_the_type_of_x_settles_the_precision(dtype, result, device):
    X = (PIXELS % 2 if dtype == "?" else PIXELS).astype(dtype)
    found = quick(fl.MLPClassifier, device=device).fit(X, Y).predict_proba(X)
    assert found.dtype == result
    assert_allclose(
        found, quick(fl.MLPClassifier).fit(X.astype(float), Y).predict_proba(X), atol=1e-5
    )


@pytest.mark.no_stand_in
@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.no_stand_in
def test_tensors_come_back_as_tensors_on_their_device(dtype, device):
    torch = pytest.importorskip("torch")
    X = torch.as_tensor(to_device(PIXELS, device)).to(getattr(torch, dtype)).reshape(-1, 2, 3)
    y = torch.as_tensor(to_device(Y * 10, device))
    model = quick(fl.LogisticRegression).fit(X, y, torch.ones(len(X)), validation_data=(PIXELS, y))
    expected = quick(fl.LogisticRegression).fit(PIXELS, Y * 10)
    probabilities, predicted = model.predict_proba(X), model.predict(X)
    assert probabilities.dtype == (torch.float64 if dtype == "float64" else torch.float32)
    assert probabilities.device == predicted.device == X.device
    assert_allclose(to_numpy(probabilities), expected.predict_proba(PIXELS), atol=1e-5)
    assert_array_equal(to_numpy(predicted), expected.predict(PIXELS))
    assert model.score(X, y) == expected.score(PIXELS, Y * 10)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("y", [Y, Y > 0, np.eye(3, dtype=np.int32)[Y], PIXELS[:, :2] > 50])
def test_every_method_answers_in_the_callers_library(library, y):
    X = PIXELS.astype(np.float32)
    tensor = pytest.importorskip(library).asarray(X)
    model = quick(fl.LogisticRegression).fit(tensor, y)
    for method in (
        model.predict,
        model.predict_proba,
        model.predict_log_proba,
        model.decision_function,
    ):
        assert type(method(tensor)) is type(tensor)
        assert_allclose(to_numpy(method(tensor)), method(X), rtol=1e-6)
    assert (
        type(quick(fl.LogisticRegression).fit(tensor, Y.astype(str)).predict(tensor)) is np.ndarray
    )


def test_labels_too_wide_for_jax_are_not_cut():
    X = pytest.importorskip("jax.numpy").asarray(PIXELS, "float32")
    wide, plain = (quick(fl.LogisticRegression).fit(X, y).predict(X) for y in (Y + 2**40, Y))
    assert_array_equal(wide - 2**40, plain)


@pytest.mark.parametrize("where", ["cpu", None])
def test_the_arguments_may_live_on_different_devices(where, device):
    X, weights = PIXELS.astype(np.float32), np.linspace(1, 2, len(Y))
    expected = quick(fl.LogisticRegression).fit(X, Y + 3, weights, validation_data=(X, Y + 3))
    moved = [to_device(part, device) for part in (X, Y + 3, weights)]
    model = quick(fl.LogisticRegression, device=where).fit(*moved, validation_data=moved[:2])
    assert_allclose(model.history_["val_loss"], expected.history_["val_loss"], rtol=1e-5)
    assert type(model.predict(moved[0])) is type(moved[0])
    assert_array_equal(to_numpy(model.predict(moved[0])), expected.predict(X))


def test_a_float64_fit_predicts_float32_rows_far_from_zero(device):
    X = PIXELS + 1e7
    model = fl.LogisticRegression().fit(X, Y)
    rows = to_device(X.astype(np.float32), device)
    assert_allclose(to_numpy(model.predict_proba(rows)), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("solver", [None, fl.SGD(epochs=3), fl.Adam(epochs=3)], ids=repr)
@pytest.mark.parametrize("kind", [fl.LogisticRegression, fl.LinearRegression, fl.MLPRegressor])
def test_sparse_and_dense_give_the_same_model(kind, solver, device):
    X, y = problem(kind)
    X[np.random.default_rng(0).random(X.shape) < 0.6] = 0
    if kind is fl.MLPRegressor and solver is None:
        solver = fl.SGD(epochs=3, momentum=0.9)
    dense = quick(kind, solver=solver).fit(X, y)
    model = quick(kind, solver=solver, device=device).fit(sparse.csr_array(X), y)
    assert_allclose(
        outputs(model, sparse.csr_array(X)), outputs(dense, X), atol=1e-9 if solver else 1e-3
    )


def test_a_sparse_float32_column_far_from_zero(device):
    X = PIXELS.astype(np.float32)
    X[:, 0] += 1e7
    model = quick(fl.LogisticRegression, device=device).fit(sparse.csr_array(X), Y)
    found = model.predict_proba(sparse.csr_array(X))
    assert found.dtype == np.float32
    assert_allclose(found, quick(fl.LogisticRegression).fit(X, Y).predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_read_only_csr_with_unsorted_and_repeated_indices(index, device):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=240), rng.integers(0, 6, 240, index), np.arange(0, 241, 4, index)
    X = sparse.csr_array((60, 6))
    X.data, X.indices, X.indptr = (np.broadcast_to(part.copy(), part.shape) for part in parts)
    model = quick(fl.SoftmaxRegression, device=device).fit(X, Y)
    expected = quick(fl.SoftmaxRegression).fit(X.toarray(), Y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X.toarray()))
    for part, original in zip((X.data, X.indices, X.indptr), parts, strict=True):
        assert_array_equal(part, original)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", 10**6), ("indices", -1), ("indptr", 10**6)]
)
def test_sparse_indices_out_of_range(layout, part, value, device):
    X = layout(PIXELS)
    getattr(X, part)[3] = value
    model = quick(fl.SoftmaxRegression, device=device)
    with pytest.raises(ValueError, match="ind"):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="ind"):
        model.fit(PIXELS, Y).predict(X)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_a_bad_cell_is_named(kind, standardize, bad, layout, device):
    X, y = problem(kind)
    spoiled, weights = X.copy(), np.ones(len(X))
    spoiled[117, 3], weights[117] = bad, 0
    spoiled = to_device(layout(spoiled), device)
    model = quick(kind, standardize=standardize, device=device).fit(X, y)
    before = weights_of(model)
    message = f"X contains {'NaN' if np.isnan(bad) else 'infinity'} at row 117, column 3"
    for call in (
        lambda: model.predict(spoiled),
        lambda: model.fit(spoiled, y),
        lambda: model.fit(spoiled, y, weights),
        lambda: model.partial_fit(spoiled, y),
        lambda: model.fit(X, y, validation_data=(spoiled, y)),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(weights_of(model), before)


def test_a_masked_cell_is_missing():
    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        fl.LogisticRegression().fit(np.ma.masked_equal(PIXELS, PIXELS[0, 0]), Y)


def test_the_shape_of_a_row_is_checked():
    images = np.random.default_rng(0).integers(0, 255, (20, 4, 4, 3), np.uint8)
    model = quick(fl.SoftmaxRegression).fit(images, Y[:20])
    for same in (images.reshape(20, -1), images[:, None], images.reshape(20, 1, -1)):
        assert_array_equal(model.predict_proba(same), model.predict_proba(images))
    with pytest.raises(ValueError, match=r"\(3, 4, 4\).*\(4, 4, 3\)"):
        model.predict(images.transpose(0, 3, 1, 2))
    with pytest.raises(ValueError, match=r"\(4, 3\).*\(4, 4, 3\).*X\[None\]"):
        model.predict(images[0])
    assert model.predict_proba(images[:0]).shape == (0, 3)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_column_names_are_checked(library):
    frame = pytest.importorskip(library).DataFrame({"a": PIXELS[:, 0], "b": PIXELS[:, 1] > 50})
    model = quick(fl.LogisticRegression).fit(frame, Y)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    swapped = frame[["b", "a"]]
    for call in (
        lambda: model.predict(swapped),
        lambda: model.partial_fit(swapped, Y),
        lambda: model.fit(frame, Y, validation_data=(swapped, Y)),
    ):
        with pytest.raises(ValueError, match="feature names"):
            call()
    assert not hasattr(model.fit(PIXELS, Y), "feature_names_in_")


def test_text_in_an_array_is_named():
    with pytest.raises(ValueError, match="X must hold numbers"):
        fl.LogisticRegression().fit(["good", "bad"], [1, 0])


def test_numbered_columns_must_keep_their_order(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(PIXELS)
    quick(fl.LogisticRegression, warm_start=True).fit(frame, Y).save(tmp_path / "model")
    model, swapped = fl.load(tmp_path / "model"), frame[frame.columns[::-1]]
    assert not hasattr(model, "feature_names_in_")
    for same in (PIXELS, frame.set_axis(range(1, 7), axis=1)):
        assert_allclose(model.predict_proba(same), model.predict_proba(frame))
    for call in (
        lambda: model.predict(swapped),
        lambda: model.partial_fit(swapped, Y),
        lambda: model.fit(swapped, Y),
        lambda: model.fit(frame, Y, validation_data=(swapped, Y)),
    ):
        with pytest.raises(ValueError, match=r"\[5 4 3 2 1 0\]"):
            call()


def test_a_frame_with_sparse_columns_stays_sparse():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=9000), "town": rng.integers(500, size=9000)})
    table["rooms"] = pd.array(rng.integers(5, size=9000), dtype="Int64")
    frame, y = pd.get_dummies(table, columns=["town"], sparse=True), table["town"] % 2
    model = quick(fl.LogisticRegression)
    tracemalloc.start()
    model.fit(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.size
    dense = pd.get_dummies(table, columns=["town"])
    expected = quick(fl.LogisticRegression).fit(dense, y).predict_proba(dense)
    assert_allclose(model.predict_proba(frame), expected)


def test_a_column_with_a_vector_in_each_cell():
    column = pytest.importorskip("pandas").Series(PIXELS.tolist())
    model = quick(fl.LogisticRegression)
    assert_array_equal(model.fit(column, Y).coef_, model.fit(PIXELS, Y).coef_)


@pytest.mark.parametrize(
    ("unit", "message"), [(1e-200, "column 2 of X .* small"), (1e200, "large")]
)
def test_a_column_whose_squares_leave_float64_is_an_error(unit, message):
    with pytest.raises(ValueError, match=message):
        fl.LinearRegression().fit(PIXELS * [1, 1, unit, 1, 1, 1], Y)


@pytest.mark.parametrize("kind", MODELS)
def test_a_fit_allocates_a_few_bytes_for_each_row(kind):
    X = features(rows=100_000, columns=16).astype(np.float32)
    model, y = quick(kind, solver=fl.SGD(lr=0.01, epochs=1)), labels(X) * 5 + 1
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * len(X)


@pytest.mark.parametrize("model", [fl.LinearRegression(), fl.MLPRegressor(random_state=0)])
@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (3, 1), (1e5, 1), (0, 1e-30), (0, 1e30)])
def test_sparse_rows_predict_as_dense_ones_in_any_unit(model, centre, unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.5)
    y = X.sum(axis=1)
    X[:, 0] = (X[:, 0] + centre) * unit
    X[:, 1] = 0
    X = X.astype(np.float32)
    model.fit(X, y)
    np.testing.assert_allclose(model.predict(sparse.csr_array(X)), model.predict(X), atol=1e-5)
    X[7, 1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 1"):
        model.predict(sparse.csr_array(X))
