"""The benchmark runs, its contenders agree, and it notices when they do not. No speed is tested."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.contest import Case, Claim, Contender, Contest, relative_error
from benchmarks.options import Options
from benchmarks.runner import run_suite
from benchmarks.suites import draw

# Enough to reach every kind of contest; the other rows differ only in their sizes.
ROWS = [
    *["mnist64", "housing", "mlp", "mlp-standardised"],
    *["matmul 64*", "cross_entropy 16384*", "sgd_update 7850"],
    *["predict 1*", "DataLoader*", "import", "cold*", "torch.* 256*", "torch.SGD*"],
    *["logistic*", "mlp mnist"],
    *["sweep*", "* SGD", "mpi"],
    *["table adult, text", "table * one row"],
    "text 77*",
    "credit_data: fit",
    "00*",
]


def run(module, *arguments):
    result = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_every_suite_runs_and_agrees(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    run("benchmarks", "all", "--quick", "--rows", *ROWS, "--json", results, "--chart", chart)
    suites = json.loads(results.read_text())["suites"]
    assert list(suites) == [
        "training",
        "kernels",
        "calls",
        "defaults",
        "linear",
        "tables",
        "scaling",
        "draw",
    ]
    assert all(suite["results"] and not suite["failures"] for suite in suites.values())
    ratios = [result["ratio"] for result in suites["draw"]["results"]]
    assert ratios == sorted(ratios)
    assert "mnist64" in chart.read_text()


def test_rows_by_name_with_numpy_alone_and_no_data(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLIN_DATA", str(tmp_path))
    table = run(
        "benchmarks", "--quick", "--rows", "mnist2*", "--threads", 1, "--without", "torch", "jax"
    )
    rows = [line.split("|") for line in table.splitlines() if line.startswith("| ")][2:]
    assert [row[1].strip() for row in rows] == ["mnist256", "mnist256, uint8"]
    assert all("NumPy" in row[3] and "synthetic" in row[-2] for row in rows)
    assert "1 thread(s)" in table


def test_demo():
    lines = run("benchmarks.demo").splitlines()
    accuracies = [float(line.split("|")[-2].strip(" %")) for line in lines if "% " in line]
    (linear, curved, networks, trees), images = accuracies[:4], accuracies[4:]
    assert linear < curved < networks > trees - 1
    assert len(images) == 4
    assert min(images) > 93


@pytest.mark.parametrize("wrong", [1.1, float("nan")])
def test_a_peer_that_differs_fails_the_row(wrong):
    ours, *peers = (
        Contender(name, lambda value=value: value, float)
        for name, value in [("fastlin", 1.0), ("right", 1.0), ("wrong", wrong)]
    )
    contest = Contest([ours], peers, relative_error, 1e-3, [Claim(against=["right"])])
    record = run_suite([Case("row", lambda: contest)], Options(quick=True))
    assert record.failures == ["row: results differ"]


def test_a_seed_settles_the_draw():
    def names(seed):
        return [case.name for case in draw.cases(Options(seed=seed))]

    assert names(0) == names(0) != names(1)
