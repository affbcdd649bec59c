"""Times fastlin beside its peers, checks that all computed the same thing, and prints tables."""

import argparse
import os
import sys
from pathlib import Path

SUITES = ("training", "kernels", "calls", "defaults", "linear", "tables", "scaling", "draw")
PEERS = (
    "torch",
    "jax",
    "sklearn",
    "sklearnex",
    "glum",
    "statsmodels",
    "glmnet",
    "celer",
    "skglm",
    "catboost",
    "lightgbm",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)}, or all; default training")
    add("--rows", nargs="+", default=["*"], metavar="NAME", help="only these; * and ? match")
    add("--list", action="store_true", help="name the rows and stop")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--threads", type=int, help="confine every contender to this many cores")
    add("--isa", choices=("avx512", "avx2", "baseline"), help="cap the instruction set")
    add("--without", nargs="+", choices=PEERS, default=[], help="leave out installed peers")
    add("--quick", action="store_true", help="tiny sizes: checks the benchmark, times nothing well")
    add("--json", type=Path, metavar="FILE", help="write every timing here")
    add("--chart", type=Path, metavar="FILE", help="draw the training suite (.svg or .png)")
    add("--seed", type=int, default=0, help="draw: which random shapes")
    add("--cases", type=int, default=60, help="draw: how many (default 60)")
    add("--work", type=float, default=0.5, help="draw: rough cap on a peer's call, in seconds")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*SUITES, "all"}:
        parser.error(f"no suite {min(unknown)!r}: choose from {', '.join(SUITES)} and all")
    if arguments.threads is not None and arguments.threads < 1:
        parser.error("--threads must be at least 1")
    if not arguments.work >= 0.005:
        parser.error("--work must be at least 0.005")
    arguments.suites = SUITES if "all" in arguments.suites else arguments.suites or ["training"]
    return arguments


def configure_process(arguments: argparse.Namespace) -> None:
    """Set what the libraries read only once, as they load."""
    if arguments.threads:
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ[variable] = str(arguments.threads)
        if hasattr(os, "sched_setaffinity"):  # XLA and TBB size their pools by this
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    if arguments.isa:
        os.environ["FASTLIN_ISA"] = arguments.isa
    if arguments.isa == "avx2":  # for the peers as well, though JAX's products ignore it
        os.environ.update(
            OPENBLAS_CORETYPE="Haswell",
            MKL_ENABLE_INSTRUCTIONS="AVX2",
            ATEN_CPU_CAPABILITY="avx2",
            XLA_FLAGS="--xla_cpu_max_isa=AVX2",
        )
    os.environ.setdefault("JAX_PLATFORMS", "cpu" if arguments.device == "cpu" else "")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def main() -> int:
    arguments = parse_arguments()
    configure_process(arguments)
    from benchmarks.runner import run

    return run(arguments)


if __name__ == "__main__":
    sys.exit(main())
