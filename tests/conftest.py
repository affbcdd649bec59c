import signal

import numpy as np
import pytest

import cuda_stand_in
import fastlin as fl
from native_problem import using_threads


def pytest_addoption(parser):
    parser.addoption("--cuda-stand-in", metavar="MODULE", help="run GPU cases on the host stand-in")


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if path := config.getoption("--cuda-stand-in"):
        cuda_stand_in.install(path)


def pytest_runtest_setup(item):
    np.random.seed(0)  # noqa: NPY002 (`random_state=None` draws from it)
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if params.get("device") != "cuda":
        return
    if params.get("threads", 1) != 1:
        pytest.skip("a GPU does the same with any number of threads")
    if cuda_stand_in.runtime and item.get_closest_marker("no_stand_in"):
        pytest.skip("needs a real GPU: too large for the stand-in, or needs PyTorch's own tensors")


def load_or_skip(loader):
    try:
        return loader(download=False)
    except FileNotFoundError as error:
        pytest.skip(f"needs real data under FASTLIN_DATA: {str(error).partition('. Pass')[0]}")


def read_only(*arrays):
    for array in arrays:
        array.flags.writeable = False
    return arrays


@pytest.fixture(scope="session")
def mnist():
    """``(X, y), (X_test, y_test)``, read-only because every test shares them."""
    train, test = load_or_skip(fl.data.load_mnist)
    return read_only(*train), read_only(*test)


@pytest.fixture
def cifar10():
    return load_or_skip(fl.data.load_cifar10)


@pytest.fixture(scope="session")
def housing():
    """California housing's ``X, y``, read-only because every test shares them."""
    return read_only(*load_or_skip(fl.data.load_california_housing))


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Runs a test on each device. `devices.to_device` and `to_numpy` move arrays there and back."""
    if request.param == "cuda":
        if reason := fl.info()["cuda_unavailable"]:
            pytest.skip(f"needs a GPU: {reason}")
        if not (cuda_stand_in.runtime or pytest.importorskip("torch").cuda.is_available()):
            pytest.skip("needs a CUDA build of PyTorch to put arrays on the GPU")
    return request.param


@pytest.fixture(params=[1, 3])
def threads(request):
    with using_threads(request.param):
        yield
