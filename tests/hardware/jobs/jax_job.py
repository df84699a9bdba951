"""JAX, checked against NumPy. It takes three quarters of what it is told the device has."""

import jax
import numpy
from limit import LIMIT, own_status

print("stage: devices, version", jax.__version__)
assert jax.default_backend() == "gpu"
a = (numpy.arange(128 * 128, dtype=numpy.float32) % 7).reshape(128, 128)

print("stage: a compiled product and its gradient")
value, gradient = jax.jit(jax.value_and_grad(lambda x: (x @ x).sum()))(a)
assert numpy.isclose(value, (a @ a).sum(dtype=numpy.float64))
assert numpy.allclose(gradient, a.sum(1)[None, :] + a.sum(0)[:, None])

if LIMIT:
    print("stage: the limit")
    assert LIMIT // 2 < own_status()["memory"] <= LIMIT
print("stage: exit")
