"""Builds fastlin for the first GPU, tests it and times it, in stages with time limits.

It uses no network and leaves the active environment as it is. What that lacks comes from the kit,
which `make gpu-kit` gathers on another machine.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/gpu"
SITE = BUILD / "site"  # the kit's wheels and fastlin itself
PYTHON = shlex.quote(sys.executable)
BUILD_SECONDS = 180
TIMED_OUT = (124, 137, -9)  # the exit statuses of `timeout`

TOOLS = ("nvidia-smi", "nvcc", "cmake", "ninja", "timeout")
# Beside fastlin's own requirements.
PACKAGES = ("apache-tvm-ffi", "pybind11", "pytest", "hypothesis", "ml-dtypes", "pandas", "torch")


@dataclass(frozen=True)
class Check:
    name: str
    seconds: float
    command: str


@dataclass(frozen=True)
class Stage:
    about: str
    checks: tuple[Check, ...]
    native: bool = False  # whether it runs the native tests, rather than Python
    seconds: float = 470  # in all, with the build


def pytest(name: str, seconds: float, selection: str) -> Check:
    return Check(name, seconds, f"{PYTHON} -m pytest -v --tb=short {selection}")


def benchmark(name: str, seconds: float, selection: str) -> Check:
    return Check(name, seconds, f"{PYTHON} -m benchmarks {selection} --device cuda")


def training(seconds: float, *groups: str, options: str = "") -> tuple[Check, ...]:
    """A table is printed when all its rows are done, so a few rows make a check."""
    return tuple(benchmark(rows, seconds, f"training --rows {rows} {options}") for rows in groups)


def sanitize(tool: str, seconds: float, cases: int) -> Check:
    # The tests run out of memory on purpose, and every call's status is checked anyway.
    options = f"--tool {tool} --error-exitcode 1 --report-api-errors no"
    return Check(tool, seconds, f"compute-sanitizer {options} build/gpu/cuda_tests {cases} 0")


ROWS = ("mnist64 mnist256 housing", "mlp tabular", "cifar64 probe")
STAGES = {
    "first": Stage(
        "recipe 1, agreement with the CPU, and training beside a PyTorch CUDA graph",
        (
            pytest("recipe 1", 40, "tests/models/test_recipes.py -k 'printed_digit and cuda'"),
            pytest("agreement", 40, "tests/test_cuda.py -k agrees_with_the_cpu"),
            *training(60, *ROWS, options="--without jax"),
        ),
        seconds=290,
    ),
    "native": Stage(
        "the kernels against naive references",
        (Check("native tests", 280, "build/gpu/cuda_tests 100 0"),),
        native=True,
    ),
    "python": Stage(
        "the GPU cases of the Python tests",
        (
            pytest("models", 200, "tests/models -k cuda"),
            pytest("all but the models", 200, "--ignore tests/models -k cuda"),
        ),
    ),
    "sanitizers": Stage(
        "memcheck and racecheck",
        (sanitize("memcheck", 140, 10), sanitize("racecheck", 200, 3)),
        native=True,
    ),
    "training": Stage(
        "the training benchmark against every peer", training(130, *ROWS, "mlp-centred probe-tf32")
    ),
    "kernels": Stage("the kernel benchmark", (benchmark("kernels", 400, "kernels"),)),
    "defaults": Stage("the benchmark of default fits", (benchmark("defaults", 400, "defaults"),)),
}


class Log:
    """Runs checks. Their output reaches the terminal and the results folder line by line."""

    def __init__(self, folder: Path, stage: str, seconds: float, slowness: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.output, self.summary = folder / f"{stage}.log", folder / "summary.txt"
        self.output.write_text("")
        self.stage, self.slowness = stage, slowness
        self.deadline = time.monotonic() + seconds * slowness

    def passes(self, check: Check) -> bool:
        started = time.monotonic()
        limit = min(check.seconds * self.slowness, self.deadline - started)
        status = self._run(check.command, limit) if limit >= 1 else TIMED_OUT[0]
        verdict = "OUT OF TIME" if status in TIMED_OUT else "FAILED" if status else "passed"
        seconds = time.monotonic() - started
        line = f"{self.stage:<12}{check.name:<28}{seconds:5.0f} s  {verdict}\n"
        with self.summary.open("a") as summary:
            summary.write(line)
        self.write(f"=== {line}")
        return status == 0

    def write(self, text: str) -> None:
        print(text, end="", flush=True)
        with self.output.open("a") as output:
            output.write(text)

    def _run(self, command: str, limit: float) -> int:
        self.write(f"--- {command}\n")
        # `timeout` ends the command's children too.
        limited = ["timeout", "-k", "3", f"{limit:.0f}", "stdbuf", "-oL", "sh", "-c", command]
        pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        with subprocess.Popen(limited, cwd=ROOT, stdin=subprocess.DEVNULL, **pipe) as process:
            try:
                for line in process.stdout:
                    self.write(line)
            finally:
                if sys.exception():  # Ctrl-C does not reach the process group of `timeout`
                    process.terminate()
        return process.returncode


def use_kit(kit: Path) -> None:
    shutil.rmtree(SITE, ignore_errors=True)
    SITE.mkdir(parents=True)
    if wheels := sorted(kit.glob("wheels/*.whl")):
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", SITE]
        if subprocess.call([sys.executable, "-m", "pip", "install", *options, *wheels]):
            sys.exit(f"The wheels in {kit} do not suit Python {sys.version.split()[0]} here.")
    sys.path.insert(0, str(SITE))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SITE), os.getenv("PYTHONPATH")]))
    if (kit / "data").is_dir():
        os.environ.setdefault("FASTLIN_DATA", str(kit / "data"))


def unmet_needs(stages: list[str]) -> list[str]:
    tools = TOOLS + ("compute-sanitizer",) * ("sanitizers" in stages)
    needs = [f"{tool} is not on the PATH" for tool in tools if not shutil.which(tool)]

    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [re.match(r"[\w.-]+", requirement)[0] for requirement in required] + list(PACKAGES)
    if missing := [name for name in names if not any(metadata.distributions(name=name))]:
        version = "{}.{}".format(*sys.version_info)
        gather = f"make gpu-kit ARGS='--python-version {version} {' '.join(missing)}'"
        needs.append(f"Python lacks {', '.join(missing)}. With a network, run: {gather}")

    data = os.getenv("FASTLIN_DATA")
    if {"first", "python"} & set(stages) and not (data and any(Path(data).glob("mnist/train-*"))):
        needs.append("MNIST is neither in the kit nor in $FASTLIN_DATA/mnist. Run: make gpu-kit")
    return needs


def build(stage: Stage) -> Check:
    """One tree serves every stage, and a build that ran out of time goes on where it stopped."""
    capability = "nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader | tr -d ."
    steps = [
        "nvidia-smi --id=0 --query-gpu=name,compute_cap,driver_version --format=csv",
        "cmake -S tests/cuda -B build/gpu -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release"
        f" -DSTAND_IN=OFF -DCMAKE_CUDA_FLAGS=-lineinfo -DFASTLIN_CUDA_ARCHITECTURES=$({capability})"
        f" -DFASTLIN_PYTHON=ON -DPython_EXECUTABLE={PYTHON}"
        f' -Dpybind11_DIR="$({PYTHON} -m pybind11 --cmakedir)" $CMAKE_ARGS',
        f"cmake --build build/gpu --target {'cuda_tests' if stage.native else '_core _cuda'}",
    ]
    if not stage.native:
        steps += [
            "cp -r python/fastlin build/gpu/site",
            "cp build/gpu/fastlin/_c*.so build/gpu/site/fastlin",
        ]
    return Check("build", BUILD_SECONDS, " && ".join(steps))


# Without this, every GPU case would be skipped, and its check would pass.
FINDS_THE_GPU = f"""
import fastlin as fl, torch
assert fl.__file__.startswith({str(SITE)!r}), "an editable fastlin hides this build: uninstall it"
assert fl.info()["cuda_devices"], fl.info()["cuda_unavailable"]
assert torch.cuda.is_available(), "PyTorch finds no GPU"
"""


def run_stage(name: str, results: Path, slowness: float) -> bool:
    stage = STAGES[name]
    log = Log(results, name, stage.seconds, slowness)
    start = Check("start", 40, f"{PYTHON} -c {shlex.quote(FINDS_THE_GPU)}")
    if not (log.passes(build(stage)) and (stage.native or log.passes(start))):
        return False
    # One run should show everything that is wrong, so a failed check does not stop the rest.
    return sum(not log.passes(check) for check in stage.checks) == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="stages:\n" + "\n".join(f"  {name:<12}{s.about}" for name, s in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="stage", default=["first"], help="or all; default first")
    add("--kit", type=Path, default=ROOT / "gpu-kit", help="default gpu-kit")
    add("--results", type=Path, default=BUILD / "results", help="default build/gpu/results")
    add("--slowness", type=float, default=1, help="multiplies every time limit")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - {*STAGES, "all"}:
        parser.error(f"no stage {min(unknown)!r}: choose from {', '.join(STAGES)} and all")
    stages = list(STAGES) if "all" in arguments.stages else arguments.stages

    use_kit(arguments.kit.resolve())
    if needs := unmet_needs(stages):
        sys.exit("\n".join(needs))
    os.environ.update(PYTHONUNBUFFERED="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    failures = sum(not run_stage(name, arguments.results, arguments.slowness) for name in stages)
    print("", (arguments.results / "summary.txt").read_text(), sep="\n", end="")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
