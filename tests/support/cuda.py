"""CUDA clients on the test driver."""

import pytest

from support import console
from support.harness import BUILD

DRIVER = BUILD / "tests/drivers/libcuda_test.so"
needs_cuda = pytest.mark.skipif(not DRIVER.exists(), reason="CUDA was left out of this build")


class Console(console.Console):
    def __init__(self, shell, env=None, bare=False):
        driver = {"LD_LIBRARY_PATH": DRIVER.parent / "bare"} if bare else {"CAL_CUDA_DRIVER": DRIVER}
        super().__init__(shell, "cuda_console.py", driver | (env or {}), bare)


def started(shell, env=None, device=0, bare=False):
    """With a context, and the basic kernels as `basic`."""
    return Console(shell, env, bare).do(f"start({device})", "(basic := load('basic.fatbin'))")
