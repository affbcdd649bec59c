"""The scripts that take fastlin to a machine with a GPU and no network."""

import runpy
import shlex
import time
from pathlib import Path
from types import SimpleNamespace

from numpy.testing import assert_array_equal

import fastlin as fl
from data_files import small_mnist, write_files


def script(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name(f"{name}.py"))))


def test_a_check_that_hangs_is_stopped_and_its_output_kept(tmp_path):
    on_gpu = script("on_gpu")
    log, started = on_gpu.Log(tmp_path, "stage", seconds=60, slowness=1), time.monotonic()
    assert not log.passes(on_gpu.Check("hangs", 1, "echo partial result; sleep 100 & sleep 100"))
    assert not log.passes(on_gpu.Check("fails", 20, "exit 3"))
    assert log.passes(on_gpu.Check("works", 20, "true"))
    assert time.monotonic() - started < 60
    assert "partial result" in (tmp_path / "stage.log").read_text().splitlines()
    verdicts = [
        line.split(" s  ")[1] for line in (tmp_path / "summary.txt").read_text().splitlines()
    ]
    assert verdicts == ["OUT OF TIME", "FAILED", "passed"]


def test_no_check_starts_after_the_time_of_its_stage(tmp_path):
    on_gpu, trace = script("on_gpu"), tmp_path / "ran"
    log = on_gpu.Log(tmp_path, "stage", seconds=0, slowness=1)
    assert not log.passes(on_gpu.Check("late", 20, f"touch {shlex.quote(str(trace))}"))
    assert not trace.exists()


def test_all_unmet_needs_are_named_at_once(tmp_path, monkeypatch):
    on_gpu = script("on_gpu")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("FASTLIN_DATA", raising=False)
    with monkeypatch.context() as bare:
        bare.setattr("sys.path", [])
        needs = "\n".join(on_gpu.unmet_needs(["first", "sanitizers"]))
    for need in ("nvcc", "compute-sanitizer", "apache-tvm-ffi", "pooch", "MNIST", "make gpu-kit"):
        assert need in needs


def test_the_kit_holds_mnist_as_the_loader_reads_it(tmp_path, monkeypatch):
    files, splits = small_mnist()
    write_files(tmp_path / "here/mnist", files)
    monkeypatch.setenv("FASTLIN_DATA", str(tmp_path / "here"))
    script("gather_kit").gather_mnist(tmp_path / "kit/mnist", download=False)
    gathered = fl.data.load_mnist(tmp_path / "kit", download=False)
    for actual, expected in zip(gathered, splits, strict=True):
        assert_array_equal(actual[0], expected[0])
        assert_array_equal(actual[1], expected[1])
