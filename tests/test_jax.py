"""In a process of its own: once JAX has started its threads, every later fork warns."""

import importlib.util
import os
import subprocess
import sys

import pytest


def check_ops_on_jax_arrays():
    import jax
    import jax.numpy as jnp
    import numpy as np

    from fastlin import ops

    logits = jax.random.normal(jax.random.key(0), (33, 70))
    labels = jnp.arange(33, dtype=jnp.int16)
    expected = jax.value_and_grad(lambda z: -jax.nn.log_softmax(z)[jnp.arange(33), labels].mean())
    for dtype, tolerance in [(jnp.float32, 1e-5), (jnp.bfloat16, 1e-2)]:
        rounded = logits.astype(dtype)
        results = ops.softmax_cross_entropy(rounded, labels)
        assert all(isinstance(result, jax.Array) for result in results)
        assert [result.dtype for result in results] == [jnp.float32, dtype]
        for actual, wanted in zip(results, expected(rounded.astype(jnp.float32)), strict=True):
            np.testing.assert_allclose(actual.astype(jnp.float32), wanted, rtol=tolerance)
    assert ops.relu(logits[:0]).shape == (0, 70)
    with pytest.raises(ValueError, match="read-only"):
        ops.relu(logits, out=logits)
    with pytest.raises(ValueError, match="read-only"):
        ops.sgd_update(logits, logits + 1, lr=1)


def check_results_outlive_their_queued_readers():
    import jax.numpy as jnp

    from fastlin import ops

    size = 1024
    ones, totals = jnp.ones((size, size)), []
    for value in range(1, 9):
        x = jnp.full((size, size), float(value))
        # The product is still running when its operand is dropped, and that memory is asked for.
        totals.append((ops.relu(x) @ ones).mean())
        ops.relu(-x)
    assert [round(float(total)) for total in totals] == [size * value for value in range(1, 9)]


@pytest.mark.no_stand_in
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_ops_on_jax_arrays(device):
    if device == "cuda" and not any(
        importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13)
    ):
        pytest.skip("needs a CUDA build of JAX")
    environment = os.environ | {"JAX_PLATFORMS": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, __file__], env=environment, check=True, timeout=600)


if __name__ == "__main__":
    check_ops_on_jax_arrays()
    if os.environ["JAX_PLATFORMS"] == "cuda":
        check_results_outlive_their_queued_readers()
