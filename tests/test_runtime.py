import math
import os
import pickle
import subprocess
import sys
import textwrap

import pytest

import fastlin as fl
from fastlin import _core


def test_the_kernels_load_only_numpy_and_the_extension():
    code = """
import sys, numpy
before = set(sys.modules)
import fastlin
fastlin.ops.relu(numpy.ones(3))
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"fastlin"}
    assert not [name for name in loaded if "cuda" in name]


def test_info():
    info = fl.info()
    assert info["version"] == fl.__version__
    assert info["threads"] == fl.get_num_threads() >= 1
    assert info["instruction_set"] in ("avx512", "avx2", "baseline", "wide")
    assert bool(info["cuda_devices"]) != bool(info["cuda_unavailable"])


def test_the_thread_count_can_be_set_and_restored():
    default = fl.get_num_threads()
    try:
        fl.set_num_threads(default + 1)
        assert fl.get_num_threads() == default + 1
    finally:
        fl.set_num_threads(None)
    assert fl.get_num_threads() == default


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.check_output(command, text=True, env=os.environ | environment, timeout=300)


needs_openmp = pytest.mark.skipif(not _core.has_openmp(), reason="needs a build with OpenMP")
needs_two_cores = pytest.mark.skipif(
    sys.platform != "linux" or fl.get_num_threads() < 2, reason="counts Linux's threads"
)


@needs_openmp
def test_the_later_limit_wins_and_a_child_of_pytorch_has_threads():
    pytest.importorskip("torch")
    code = """
        import os, signal, torch
        from threadpoolctl import threadpool_limits

        x = torch.ones(500, 500)
        (x @ x).square().sum()
        if (child := os.fork()) == 0:
            signal.alarm(200)
            import fastlin as fl
            products = fl.ops.matmul(x, x).numpy(), fl.ops.matmul(x.numpy(), x.numpy())
            os._exit(not all((product == 500).all() for product in products))
        assert os.waitpid(child, 0)[1] == 0

        import fastlin as fl
        torch.set_num_threads(1)
        assert fl.get_num_threads() == 1
        fl.set_num_threads(2)
        assert (fl.get_num_threads(), torch.get_num_threads()) == (2, 1)
        with threadpool_limits(1):
            assert fl.get_num_threads() == 1
        with threadpool_limits(1, user_api="blas"):
            assert fl.get_num_threads() == 2

        torch.set_num_threads(2)
        fl.set_num_threads(3)
        assert fl.get_num_threads() == 3
        torch.set_num_threads(1)
        assert fl.get_num_threads() == 1
    """
    run_python(code, OMP_NUM_THREADS="2")


def test_omp_num_threads_sets_the_default():
    code = "import fastlin; print(fastlin.get_num_threads())"
    assert run_python(code, OMP_NUM_THREADS="1") == "1\n"


@needs_two_cores
def test_a_forked_child_starts_threads_and_one_core_gives_the_same_bits():
    run_python("""
        import os, signal

        os.environ["OMP_NUM_THREADS"] = "2"  # LLVM's OpenMP would count a child's cores anew
        import numpy as np, fastlin as fl

        a = np.random.default_rng(0).normal(size=(20, 50_000))
        expected = fl.ops.matmul(a, a.T)  # the threads share the inner dimension
        cores = os.sched_getaffinity(0)
        for allowed in (cores, {min(cores)}):
            if (child := os.fork()) == 0:
                signal.alarm(200)
                os.sched_setaffinity(0, allowed)
                is_same = np.array_equal(fl.ops.matmul(a, a.T), expected)
                has_threads = len(os.listdir("/proc/self/task")) > 1
                os._exit(not (is_same and has_threads == (len(allowed) > 1)))
            assert os.waitpid(child, 0)[1] == 0
    """)


VERSION_2 = "30 25 0:26 {} /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
VERSION_1 = (
    "36 27 0:32 / /cg rw - tmpfs tmpfs rw\n"
    "37 36 0:33 {0} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "38 36 0:34 {0} /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
    "39 36 0:35 {0} /cg/memory rw - cgroup cgroup rw,memory\n"
)
CGROUP_TREES = {
    "no cgroups": ({}, (math.inf, math.inf)),
    "version 2, unlimited": (
        {
            "proc/self/mountinfo": VERSION_2.format("/"),
            "proc/self/cgroup": "0::/\n",
            "cg/cpu.max": "max 100000\n",
            "cg/memory.max": "max\n",
        },
        (math.inf, math.inf),
    ),
    "version 2, nested": (
        {
            "proc/self/mountinfo": VERSION_2.format("/"),
            "proc/self/cgroup": "0::/pods/ours/job\n",
            "cg/pods/cpu.max": "800000 100000\n",
            "cg/pods/ours/cpu.max": "125000 50000\n",
            "cg/pods/ours/job/cpu.max": "max 100000\n",
            "cg/pods/theirs/cpu.max": "50000 100000\n",
            "cg/pods/memory.max": "4096\n",
            "cg/pods/ours/job/memory.max": "8192\n",
        },
        (2.5, 4096),
    ),
    "version 1, nested": (
        {
            "proc/self/mountinfo": VERSION_1.format("/"),
            "proc/self/cgroup": "5:cpuset:/other\n4:memory:/m/job\n3:cpu,cpuacct:/c/job\n0::/\n",
            "cg/cpu,cpuacct/c/cpu.cfs_quota_us": "300000\n",
            "cg/cpu,cpuacct/c/cpu.cfs_period_us": "100000\n",
            "cg/cpu,cpuacct/c/job/cpu.cfs_quota_us": "-1\n",
            "cg/cpu,cpuacct/c/job/cpu.cfs_period_us": "100000\n",
            "cg/memory/memory.limit_in_bytes": "9223372036854771712\n",
            "cg/memory/m/job/memory.limit_in_bytes": "8192\n",
        },
        (3, 8192),
    ),
    "version 1, with only the container's subtree mounted": (
        {
            "proc/self/mountinfo": VERSION_1.format("/docker/abc"),
            "proc/self/cgroup": "4:memory:/docker/abc/job\n3:cpu,cpuacct:/docker/abc\n",
            "cg/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
            "cg/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "cg/memory/memory.limit_in_bytes": "8192\n",
            "cg/memory/job/memory.limit_in_bytes": "4096\n",
        },
        (0.5, 4096),
    ),
}


@pytest.mark.parametrize(("files", "limits"), CGROUP_TREES.values(), ids=CGROUP_TREES)
def test_the_containers_limits(tmp_path, files, limits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _core.container_limits(str(tmp_path)) == limits


def test_the_memory_limit_is_the_lesser_of_the_machines_and_the_containers():
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert _core.memory_limit() == min(physical, _core.container_limits("")[1])


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-1, ValueError), (10**9, ValueError), (1.5, TypeError)]
)
def test_a_bad_thread_count(count, error):
    with pytest.raises(error):
        fl.set_num_threads(count)


def test_divergence_error_crosses_processes():
    assert type(pickle.loads(pickle.dumps(fl.DivergenceError("epoch 3")))) is fl.DivergenceError
