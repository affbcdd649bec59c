import datetime
import enum
import json
import signal
import subprocess
import sys
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError

import fastlin as fl
from models.samples import MODELS, outputs, problem, quick, weights_of

VERSION_1 = Path(__file__).with_name("version-1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "solver", [None, fl.SGD(momentum=0.9, epochs=2), fl.SGD(epochs=2)], ids=repr
)
@pytest.mark.parametrize("kind", MODELS)
def test_a_loaded_model_predicts_and_resumes_bit_for_bit(kind, solver, dtype, device, path):
    X, y = problem(kind, rows=60)
    X, model = X.astype(dtype), quick(kind, solver=solver, device=device, random_state=None)
    if hasattr(model, "dropout"):
        model.set_params(dropout=0.2, solver=solver or fl.Adam(epochs=2))
    model.fit(X[:40], y[:40], validation_data=(X, y))
    for _ in range(2):
        model.save(path)
        loaded = fl.load(path)
        assert repr(loaded) == repr(model)
        assert_equal(loaded.history_, model.history_)
        assert_array_equal(outputs(loaded, X), outputs(model, X))
        for each in (model, loaded):
            each.partial_fit(X[30:], y[30:])
        assert_array_equal(weights_of(loaded), weights_of(model))


def test_settings_names_and_labels_survive(path):
    X, y = problem(fl.MLPClassifier)
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdé"))
    model = fl.MLPClassifier(
        solver=fl.Adam(lr=np.float32(0.5), epochs=np.int64(1), betas=(0.5, 0.6)),
        hidden_layer_sizes=[3, 2],
        standardize=(frame.mean(), 2),
        class_weight={np.int64(7): 2.0},
        random_state=np.random.default_rng(0),
    ).fit(frame, y * 7)
    model.save(str(path))
    loaded = fl.load(str(path))
    assert loaded.solver.get_params() == model.solver.get_params()
    assert (loaded.hidden_layer_sizes, loaded.class_weight) == ([3, 2], {7: 2.0})
    assert loaded.feature_names_in_.tolist() == list("abcdé")
    assert_array_equal(loaded.predict(frame), model.predict(frame), strict=True)
    assert_array_equal(weights_of(loaded.fit(frame, y * 7)), weights_of(model))


def test_a_model_from_a_gpu_loads_without_one(path):
    X, y = problem(fl.LinearRegression)
    model = fl.LinearRegression().fit(X, y).set_params(device="cuda:7")
    model.save(path)
    assert_array_equal(fl.load(path).predict(X), model.predict(X))


def test_the_first_format_still_loads():
    model = fl.load(VERSION_1)
    rows = pytest.importorskip("pandas").DataFrame({"length": [1.0, 6.0], "width": [20.0, 10.0]})
    assert model.predict(rows).tolist() == ["cat", "dog"]
    assert_allclose(model.predict_proba(rows)[:, 1], [0.0021347713, 0.99942984], rtol=1e-6)
    assert model.partial_fit(rows, ["cat", "dog"]).n_iter_ == 21


@pytest.mark.parametrize(
    "file", sorted(VERSION_1.with_suffix("").glob("*.safetensors")), ids=lambda file: file.stem
)
def test_a_file_from_0_1_0_predicts_and_resumes_as_it_did(file, path):
    """recorded.npz holds what fastlin 0.1.0 gave before and after `partial_fit(X, y)`."""
    with np.load(file.with_name("recorded.npz")) as recorded:
        X, y, before, predicted, after = (
            recorded[f"{file.stem}.{part}"]
            for part in ("X", "y", "outputs", "predicted", "resumed")
        )
    close = {"rtol": 1e-9} if X.dtype == np.float64 else {"rtol": 1e-4, "atol": 1e-5}
    fl.load(file).save(path)
    for model in (fl.load(file), fl.load(path)):
        assert_allclose(outputs(model, X), before, **close)
        if hasattr(model, "classes_"):
            assert_array_equal(model.predict(X), predicted, strict=True)
        assert_allclose(outputs(model.partial_fit(X, y), X), after, **close)


def test_a_change_to_a_byte_anywhere_is_refused(path):
    X, y = problem(fl.LogisticRegression, rows=30)
    model = quick(fl.LogisticRegression).fit(X, y)
    model.save(path)
    content = path.read_bytes()
    for at in range(0, len(content), 7):
        path.write_bytes(content[:at] + bytes([content[at] ^ 3]) + content[at + 1 :])
        with pytest.raises(ValueError, match=r"damaged|not a fastlin model"):
            fl.load(path)


PARIS = ZoneInfo("Europe/Paris")
LABELS = {
    "date": lambda pd, n: datetime.date(2020, 1, 1 + n),
    "datetime": lambda pd, n: datetime.datetime(2020, 1 + 3 * n, 1, 2, 3, 4, 5),
    "zoned datetime": lambda pd, n: datetime.datetime(2020, 1 + 3 * n, 1, tzinfo=PARIS),
    "time": lambda pd, n: datetime.time(n, 30),
    "timedelta": lambda pd, n: datetime.timedelta(days=-n, microseconds=1),
    "decimal": lambda pd, n: Decimal(n) / 10,
    "fraction": lambda pd, n: Fraction(n, 3),
    "bytes": lambda pd, n: bytes([255, n, 0]),
    "uuid": lambda pd, n: uuid.UUID(int=n),
    "tuple": lambda pd, n: ("size", n),
    "interval": lambda pd, n: pd.Interval(n / 2, n / 2 + 0.5),
    "period": lambda pd, n: pd.Period("2020Q1") + n,
    "timestamp": lambda pd, n: pd.Timestamp(n, tz=PARIS),
    "pandas timedelta": lambda pd, n: pd.Timedelta(n),
    "date interval": lambda pd, n: pd.Interval(pd.Timestamp(0), pd.Timestamp(n + 1), "left"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_a_standard_type_come_back_as_they_were(kind, path):
    pd, (X, y) = pytest.importorskip("pandas"), problem(fl.LogisticRegression)
    names = np.fromiter((LABELS[kind](pd, n) for n in range(3)), dtype=object)
    model = quick(fl.LogisticRegression, class_weight={names[1]: 2}).fit(X, names[y])
    model.save(path)
    loaded = fl.load(path)
    assert repr(loaded.predict(X).tolist()) == repr(model.predict(X).tolist())
    assert loaded.class_weight == model.class_weight
    assert loaded.score(X, names[y]) == model.score(X, names[y]) > 0.5


@pytest.mark.parametrize(
    "names", [np.array([b"\xff", b"a", b"b"]), np.arange(3).astype("m8[ns]")], ids=str
)
def test_numpy_labels_come_back_as_they_were(names, path):
    X, y = problem(fl.LogisticRegression)
    model = quick(fl.LogisticRegression).fit(X, names[y])
    model.save(path)
    assert_array_equal(fl.load(path).predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize("values", [(3, 1, 2), ("c", "a", "b"), (0.5, 1, 1.5)])
def test_an_enumeration_comes_back_as_its_values(values, path):
    X, y = problem(fl.LogisticRegression)
    pets = list(enum.Enum("Pet", dict(zip(["CAT", "DOG", "EMU"], values, strict=True))))
    members = [pets[at] for at in y]
    model = quick(fl.LogisticRegression, class_weight={pets[0]: 2}).fit(X, members)
    model.save(path)
    loaded = fl.load(path)
    assert loaded.predict(X).tolist() == [pet.value for pet in model.predict(X)]
    assert loaded.score(X, members) == model.score(X, members) > 0.5
    for each in (model, loaded):
        each.partial_fit(X, members, classes=pets)
    assert_array_equal(weights_of(loaded), weights_of(model))


def test_a_label_of_an_unknown_type_is_named(path):
    X, y = problem(fl.LogisticRegression)
    model = quick(fl.LogisticRegression).fit(X, np.array([object(), object(), object()])[y])
    with pytest.raises(TypeError, match="cannot hold <object"):
        model.save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("holder", [np.asarray, list])
def test_the_header_stays_small(holder, path):
    X = np.random.default_rng(0).normal(size=(4, 10_000))
    frame = pytest.importorskip("pandas").DataFrame(X).add_prefix("gene ")
    model = quick(fl.LinearRegression, standardize=(holder(X[0]), holder(abs(X[1]) + 1)))
    model.set_params(solver__lr=1e-5).fit(frame, X[:, 0]).save(path)
    assert int.from_bytes(path.read_bytes()[:8], "little") < 4096
    loaded = fl.load(path)
    assert_array_equal(loaded.standardize, model.standardize)
    assert_array_equal(loaded.predict(frame), model.predict(frame))


SLOW_SAVE = """
import os, sys
from pathlib import Path
from fastlin._fitted.container import write_container
os.fsync = lambda file: input("writing\\n")
write_container(Path(sys.argv[1]), "{}", {})
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_save_clears_up_after_a_killed_one_and_spares_a_running_one(killed, path):
    model, other = fl.load(VERSION_1), path.with_name("other")
    command = [sys.executable, "-c", SLOW_SAVE, other]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as saver:
        saver.stdout.readline()
        assert len(list(path.parent.glob("*.part"))) == 1
        if killed:
            saver.kill()
            saver.wait()
        model.save(path)
        saver.communicate(b"\n")
    assert set(path.parent.iterdir()) == ({path} if killed else {path, other})


def test_a_file_that_is_cut_short(path):
    content = VERSION_1.read_bytes()
    for size in (0, 5, 100, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors is cut short"):
            fl.load(path)


def rewrite(path, tensors=(), description=(), **metadata):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        metadata = file.metadata() | metadata
    metadata["model"] = json.dumps(json.loads(metadata["model"]) | dict(description))
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(VERSION_1) | dict(tensors), path, metadata
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "3"}, "format version 3, which is newer"),
        ({"format_version": "2"}, "damaged.*checksum"),
        ({"format": "pt"}, "not a fastlin model"),
        ({"tensors": {"parameters": np.zeros(3)}}, "damaged.*parameters"),
        ({"tensors": {"features.scale": np.full(2, np.nan)}}, "damaged.*features.scale"),
        ({"description": {"row_shape": [3]}}, "damaged.*do not fit together"),
        ({"description": {"estimator": {"class": "eval", "settings": {}}}}, "damaged.*eval"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(change, message, path):
    rewrite(path, **change)
    with pytest.raises(ValueError, match=message):
        fl.load(path)


def test_a_full_disk_leaves_the_earlier_file_whole(path):
    resource = pytest.importorskip("resource")
    model = fl.load(VERSION_1)
    path.write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.safetensors"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == b"earlier"
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_files_permissions(path):
    path.touch(mode=0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    fl.load(VERSION_1).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert fl.load(path).n_iter_ == 20


def test_nothing_to_save_or_load(path):
    with pytest.raises(NotFittedError):
        fl.LinearRegression().save(path)
    with pytest.raises(FileNotFoundError):
        fl.load(path)
